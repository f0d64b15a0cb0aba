from gleason.cli.app import main

main()
