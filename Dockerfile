# See docs/install.md. For an NVIDIA GPU, build with --build-arg TORCH_CPU_INDEX=
FROM python:3.11-slim-bookworm

ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore

# PyTorch has its own layer, which a change to the source does not rebuild.
RUN pip install --upgrade pip \
    && pip install ${TORCH_CPU_INDEX:+--index-url "$TORCH_CPU_INDEX"} torch torchvision

COPY pyproject.toml README.md LICENSE /opt/gleason/
COPY src /opt/gleason/src
RUN pip install "/opt/gleason[dicom]"

# Downloaded weights and compiled networks go to /cache, under any --user. PyTorch needs a user
# name, which such a user does not have in /etc/passwd.
RUN install -d -m 1777 /cache /data
ENV HOME=/cache XDG_CACHE_HOME=/cache HF_HOME=/cache/huggingface USER=gleason
USER 1000:1000
WORKDIR /data

ENTRYPOINT ["gleason"]
CMD ["--help"]
