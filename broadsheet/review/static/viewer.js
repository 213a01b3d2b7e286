// A zoomable scan with an overlay of boxes and areas.

import { buildApiUrl, getItemKey } from "./api.js";
import { $, createElement, createRectangleElement, formatCount } from "./dom.js";

const MAX_TOOLTIP_LENGTH = 500;
const MAX_WHOLE_PAGE_ZOOM = 1.2; // Less than one step of the mouse wheel.

export function buildScanUrl(page, side) {
  return buildApiUrl("ads/scan", { ...getItemKey(page), side });
}

export class ScanViewer {
  constructor(figure, onScanError) {
    this.figure = figure;
    this.containerWidth = figure.clientWidth;
    this.osd = OpenSeadragon({
      element: figure.querySelector(".viewer"),
      drawer: "canvas",
      showNavigationControl: false,
      keyboardNavEnabled: false,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
      animationTime: 0.3,
      zoomPerScroll: 1.3,
      maxZoomPixelRatio: 3,
    });
    this.osd.addHandler("tile-load-failed", ({ tile }) => onScanError(tile.getUrl()));
    // Showing or hiding the second viewer changes the width, and OpenSeadragon would zoom by the diagonal's change.
    // A toolbar that wraps reduces the height, which would crop the page's edges.
    this.osd.addHandler("after-resize", ({ newContainerSize }) => {
      const { viewport } = this.osd;
      const showsWholePage = viewport.getZoom() < viewport.getHomeZoom() * MAX_WHOLE_PAGE_ZOOM;
      if (newContainerSize.x !== this.containerWidth || showsWholePage) requestAnimationFrame(() => viewport.goHome(true));
      this.containerWidth = newContainerSize.x;
    });
    figure.addEventListener("pointermove", (event) => this.updateTooltip(event.buttons ? null : event));
    figure.addEventListener("pointerleave", () => this.updateTooltip(null));
  }

  // Displays `page`. The promise resolves when the overlay is attached, which can be before the scan has loaded.
  open(page) {
    const hasScan = Boolean(page.size);
    const levels = page.levels.map(({ side, width, height }) => {
      return { url: hasScan ? buildScanUrl(page, side) : buildApiUrl("ads/blank"), width, height };
    });
    this.page = page;
    this.imageSize = levels.at(-1);
    this.overlay = createElement("div", { className: "overlay" });
    this.boxRectangles = page.boxes.map((box) => [box.x, box.y, box.width, box.height]);
    this.boxElements = page.boxes.map((box, index) =>
      createRectangleElement(this.boxRectangles[index], { textContent: hasScan ? "" : box.text }),
    );
    delete this.figure.dataset.shown;
    return new Promise((resolve) => {
      this.osd.addOnceHandler("open", () => {
        const aspectRatio = this.imageSize.height / this.imageSize.width;
        this.osd.addOverlay(this.overlay, new OpenSeadragon.Rect(0, 0, 1, aspectRatio));
        this.osd.world.getItemAt(0).whenFullyLoaded(() => {
          this.figure.dataset.shown = page.id;
        });
        resolve();
      });
      // OpenSeadragon always loads the "closest" level, which by default would be the largest image.
      this.osd.open(Object.assign(new OpenSeadragon.LegacyTileSource(levels), { getClosestLevel: () => 0 }));
    });
  }

  // Colours each box by its score, and outlines those that `otherScores`, of the second model, classify differently.
  // `proposedAds` is null if there is no proposal to display.
  renderOverlay({ modelName, scores = [], otherScores = [], proposedAds, otherRegions = [], threshold, areas, boxIds }) {
    this.scores = scores;
    this.predictedClasses = this.boxElements.map((_, index) => classifyScore(scores[index], threshold));
    let disagreementCount = 0;
    for (const [index, predictedClass] of this.predictedClasses.entries()) {
      const otherClass = classifyScore(otherScores[index], threshold);
      const differs = Boolean(predictedClass && otherClass) && predictedClass !== otherClass;
      this.boxElements[index].className = `box ${predictedClass} ${differs ? "differs" : ""}`;
      this.boxElements[index].classList.toggle("match", boxIds.includes(this.page.boxes[index].box_id));
      if (differs) disagreementCount += 1;
    }
    const areaElements = areas.map((area) => createRectangleElement(area, { className: "area" }));
    const adElements = (proposedAds ?? []).map((area) => createRectangleElement(area, { className: "proposed" }));
    const regionElements = otherRegions.map(([category, rectangle]) => {
      const element = createRectangleElement(rectangle, { className: "region" });
      element.append(createElement("span", { textContent: category }));
      return element;
    });
    this.overlay.replaceChildren(...this.boxElements, ...regionElements, ...adElements, ...areaElements);
    const caption = this.formatCaption(modelName, proposedAds, otherScores.length ? disagreementCount : null);
    this.figure.querySelector("figcaption").textContent = caption;
  }

  formatCaption(modelName, proposedAds, disagreementCount) {
    if (!modelName) return "";
    if (proposedAds && disagreementCount === null) return `${modelName} proposes ${formatCount(proposedAds.length, "ad")}`;
    if (!this.predictedClasses.some(Boolean)) return `${modelName}: this page is not scored yet`;
    const adCount = this.predictedClasses.filter((predictedClass) => predictedClass === "ad").length;
    const caption = `${modelName}: ${adCount} of ${this.predictedClasses.length} boxes are ads`;
    return disagreementCount === null ? caption : `${caption}; ${disagreementCount} differ (yellow)`;
  }

  // Returns the pointer's x and y in fractions of the page, with the page's displayed width and height in pixels.
  getPointerPosition(event) {
    const { left, top, width, height } = this.overlay.getBoundingClientRect();
    return { x: (event.clientX - left) / width, y: (event.clientY - top) / height, width, height };
  }

  // Shows the score and text of the box under the pointer. A null `event` hides the tooltip.
  updateTooltip(event) {
    this.hoveredElement?.classList.remove("hovered");
    const isEnabled = event && this.predictedClasses && !document.body.matches(".drawing, .overlay-hidden");
    const index = isEnabled ? findSmallestRectangleAt(this.boxRectangles, this.getPointerPosition(event)) : -1;
    const tooltip = $("#tooltip");
    tooltip.hidden = index < 0;
    if (tooltip.hidden) return;
    this.hoveredElement = this.boxElements[index];
    this.hoveredElement.classList.add("hovered");
    const text = this.page.boxes[index].text ?? "(An image)";
    tooltip.firstChild.textContent = this.formatPrediction(index);
    tooltip.lastChild.textContent = text.length > MAX_TOOLTIP_LENGTH ? `${text.slice(0, MAX_TOOLTIP_LENGTH)}…` : text;
    tooltip.style.left = `${Math.min(event.clientX + 16, innerWidth - tooltip.offsetWidth - 8)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 8)}px`;
  }

  formatPrediction(boxIndex) {
    const score = this.scores[boxIndex];
    if (score == null) return "";
    const prediction = `${this.predictedClasses[boxIndex] === "ad" ? "Ad" : "Editorial"}, score ${score.toFixed(3)}`;
    const sourceLabel = this.page.boxes[boxIndex].source_label;
    return sourceLabel ? `${prediction}. The delivery's label is ${sourceLabel}` : prediction;
  }

  // Copies the viewport of `otherViewer` while the pointer is over that viewer.
  followViewport(otherViewer) {
    otherViewer.osd.addHandler("viewport-change", () => {
      if (otherViewer.figure.matches(":hover")) {
        this.osd.viewport.fitBounds(otherViewer.osd.viewport.getBounds(true), true);
      }
    });
  }
}

// Returns the index of the smallest rectangle that contains `position` when enlarged by `marginPixels`, or -1.
export function findSmallestRectangleAt(rectangles, position, marginPixels = 0) {
  const marginX = marginPixels / position.width;
  const marginY = marginPixels / position.height;
  const containsPosition = ([x, y, width, height]) =>
    position.x >= x - marginX &&
    position.x <= x + width + marginX &&
    position.y >= y - marginY &&
    position.y <= y + height + marginY;
  const [smallestRectangle] = rectangles.filter(containsPosition).sort((a, b) => a[2] * a[3] - b[2] * b[3]);
  return rectangles.indexOf(smallestRectangle);
}

// Returns "ad", "editorial", or "" for a box without a score. Stored scores are float32, so the threshold is rounded too.
function classifyScore(score, threshold) {
  if (score == null) return "";
  return score > Math.fround(threshold) ? "ad" : "editorial";
}
