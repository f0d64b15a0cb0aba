// The deep-zoom image, its map layer and its scale bar. Positions are in level-0 pixels.

const { Point, Rect } = OpenSeadragon;
const MAX_SCALE_BAR_PIXELS = 160;
const HIGH_POWER_MPP = 0.5;
const LOW_POWER_MPP = 4;

export class Stage {
  #image = null;
  #slideUrl = "";
  #layer = null;
  #opacity = 1;

  constructor(element, scaleBar, onTileError) {
    this.viewer = OpenSeadragon({
      element,
      drawer: "canvas",
      showNavigationControl: false,
      keyboardNavEnabled: false,
      maxZoomPixelRatio: 4,
      minZoomImageRatio: 0.5,
      visibilityRatio: 0.1,
      animationTime: matchMedia("(prefers-reduced-motion)").matches ? 0 : 0.4,
      imageLoaderLimit: 6,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    });
    this.scaleBar = scaleBar;
    this.viewer.addHandler("viewport-change", () => this.#updateForZoom());
    this.viewer.addHandler("after-resize", () => this.#updateForZoom());
    this.viewer.addHandler("tile-load-failed", ({ tile }) => onTileError(tile.getUrl()));
  }

  clearImage() {
    this.#image = this.#layer = null;
    this.viewer.close();
    this.scaleBar.hidden = true;
  }

  async openImage(slideUrl, image) {
    this.#slideUrl = slideUrl;
    this.#image = image;
    await this.#addTiledImage("image", "jpg", 1);
    if (this.#image !== image) return;
    this.fitTissue(true);
    this.#updateForZoom();
  }

  async showLayer(index) {
    const requested = (this.#layer = this.#addTiledImage(`maps/${index}`, "png", 0));
    const layer = await requested;
    if (this.#layer !== requested) return this.viewer.world.removeItem(layer);
    for (const other of this.#getLayers()) if (other !== layer) this.viewer.world.removeItem(other);
    this.#updateForZoom();
  }

  removeLayers() {
    this.#layer = null;
    this.viewer.clearOverlays();
    for (const layer of this.#getLayers()) this.viewer.world.removeItem(layer);
  }

  setOpacity(opacity) {
    this.#opacity = opacity;
    this.#updateForZoom();
  }

  fitTissue(immediately = false) {
    if (!this.#image) return;
    const [x, y, width, height] = this.#image.tissue;
    const margin = 0.04 * Math.max(width, height);
    const box = new Rect(x - margin, y - margin, width + 2 * margin, height + 2 * margin);
    this.viewer.viewport.fitBounds(box, immediately);
  }

  zoomBy(factor) {
    this.viewer.viewport.zoomBy(factor).applyConstraints();
  }

  zoomToFullResolution() {
    this.viewer.viewport.zoomTo(1 / this.viewer.viewport.getContainerSize().x);
  }

  panBy(stepsX, stepsY) {
    const { width, height } = this.viewer.viewport.getBounds();
    this.viewer.viewport.panBy(new Point((stepsX * width) / 4, (stepsY * height) / 4)).applyConstraints();
  }

  zoomToHotspot({ x, y, side }) {
    const frame = Object.assign(document.createElement("div"), { className: "hotspot" });
    this.viewer.clearOverlays();
    this.viewer.addOverlay(frame, new Rect(x - side / 2, y - side / 2, side, side));
    const { x: width, y: height } = this.viewer.viewport.getContainerSize();
    const ratio = Math.min(1, Math.min(width, height) / (1.5 * side));
    this.viewer.viewport.zoomTo(ratio / width).panTo(new Point(x, y));
  }

  #getLayers() {
    const { world } = this.viewer;
    return Array.from({ length: world.getItemCount() }, (_, index) => world.getItemAt(index)).slice(1);
  }

  #addTiledImage(path, suffix, opacity) {
    const { width, height, tileSize, maxLevel } = this.#image;
    const baseUrl = `${this.#slideUrl}${path}`;
    const getTileUrl = (level, column, row) => `${baseUrl}/${level}/${column}/${row}.${suffix}`;
    const minLevel = Math.min(maxLevel, Math.log2(tileSize));
    const tileSource = { width, height, tileSize, minLevel, maxLevel, getTileUrl };
    return new Promise((resolve) => {
      this.viewer.addTiledImage({ tileSource, width, opacity, success: ({ item }) => resolve(item) });
    });
  }

  #updateForZoom() {
    if (!this.#image) return;
    const { viewport } = this.viewer;
    const screenMpp = this.#image.mpp / (viewport.getZoom(true) * viewport.getContainerSize().x);
    this.#drawScaleBar(screenMpp);
    // Opacity falls towards high power, so that nuclei stay visible. The values 0 and 1 are unchanged.
    const power = Math.log(LOW_POWER_MPP / screenMpp) / Math.log(LOW_POWER_MPP / HIGH_POWER_MPP);
    const opacity = this.#opacity ** (1 + 2.5 * Math.min(1, Math.max(0, power)));
    for (const layer of this.#getLayers()) layer.setOpacity(opacity);
  }

  #drawScaleBar(screenMpp) {
    const maxMicrons = screenMpp * MAX_SCALE_BAR_PIXELS;
    const decade = 10 ** Math.floor(Math.log10(maxMicrons));
    const microns = [5, 2, 1].find((digit) => digit * decade <= maxMicrons) * decade;
    const [label, bar] = this.scaleBar.children;
    label.textContent = microns >= 1000 ? `${microns / 1000} mm` : `${microns} µm`;
    bar.style.width = `${microns / screenMpp}px`;
    this.scaleBar.hidden = false;
  }
}
