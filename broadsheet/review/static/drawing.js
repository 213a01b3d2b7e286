// Edits a page's areas with Annotorious. The area under the pointer is selected, and a drag elsewhere draws a new one.
// An area is [x, y, width, height] in fractions of the page.

import { findSmallestRectangleAt } from "./viewer.js";

const HANDLE_MARGIN_PIXELS = 8;
const HANDLE_SELECTOR = '[class*="handle"]';
const KEYBOARD_STEP = 0.004;
const MIN_AREA_SIDE = 0.003;
const NEW_AREA = [0.4, 0.42, 0.2, 0.16];
const MAX_WHEEL_DELTA = 100;
const WHEEL_DELTA_PER_DOUBLING = 260;
const AREA_STYLE = { fill: "#d55e00", fillOpacity: 0.25, stroke: "#d55e00", strokeWidth: 2.5 };

export class AreaEditor {
  areas = null; // null outside drawing mode.
  unchangedAreas = null; // The areas before the changes that are not saved yet.
  selectedIndex = -1;
  pinnedIndex = -1; // The area that was last drawn, clicked or chosen by key. Hovering does not change it.
  hasUnsavedChanges = false;
  isDragging = false;
  isPanning = false;

  constructor(viewer, onChange) {
    this.viewer = viewer;
    this.onChange = onChange;
    this.annotator = AnnotoriousOSD.createOSDAnnotator(viewer.osd, { drawingMode: "drag", style: AREA_STYLE });
    this.listenWhileDrawing(viewer.figure, "pointermove", (event) => {
      if (!event.buttons) this.selectAreaUnderPointer(event);
    });
    // On its way to a button, the pointer may cross other areas.
    this.listenWhileDrawing(viewer.figure, "pointerleave", (event) => {
      if (event.target === viewer.figure && !this.isDragging) this.selectArea(this.pinnedIndex);
    });
    this.listenWhileDrawing(viewer.figure, "pointerdown", (event) => {
      this.isDragging = true;
      // Annotorious listens only within its own layer, and would drop a drag that ends outside the viewer.
      if (event.target.closest("svg")) event.target.setPointerCapture(event.pointerId);
    });
    this.listenWhileDrawing(window, "pointerup", () => {
      // The timeout lets Annotorious handle the event first.
      if (this.isDragging) setTimeout(() => this.finishDrag());
    });
    this.listenWhileDrawing(viewer.figure, "wheel", (event) => this.handleWheel(event));
    for (const eventType of ["keydown", "keyup"]) {
      this.listenWhileDrawing(window, eventType, (event) => {
        if (event.key === " " && event.target.id !== "query") this.handleSpaceKey(event);
      });
    }
  }

  listenWhileDrawing(target, eventType, handler) {
    const listener = (event) => {
      if (this.areas) handler(event);
    };
    target.addEventListener(eventType, listener, { capture: true });
  }

  // Displays `areas` without reporting a change. null ends drawing mode.
  setAreas(areas, selectedIndex = -1) {
    this.areas = areas;
    this.pinnedIndex = selectedIndex;
    if (!areas) this.hasUnsavedChanges = false;
    this.annotator.cancelSelected();
    const annotations = (areas ?? []).map((area, index) => buildAnnotation(`${index}`, area, this.viewer.imageSize));
    this.annotator.setAnnotations(annotations, true);
    this.selectArea(selectedIndex);
  }

  // Displays `areas` and reports the change.
  updateAreas(areas, selectedIndex) {
    if (!this.hasUnsavedChanges) this.unchangedAreas = this.areas;
    this.setAreas(areas, selectedIndex);
    this.hasUnsavedChanges = true;
    this.onChange();
  }

  selectArea(index) {
    this.selectedIndex = index;
    this.annotator.setDrawingEnabled(Boolean(this.areas) && index < 0 && !this.isPanning);
    if (index < 0) this.annotator.cancelSelected();
    else this.annotator.setSelected(`${index}`);
  }

  // The selected area keeps the selection while the pointer is over one of its handles or just inside its edge.
  selectAreaUnderPointer(event) {
    const position = this.viewer.getPointerPosition(event);
    const selectedArea = this.areas[this.selectedIndex];
    const isWithin = (margin) => findSmallestRectangleAt([selectedArea], position, margin) === 0;
    const isOverHandle = event.target.closest(HANDLE_SELECTOR) !== null;
    let index = findSmallestRectangleAt(this.areas, position, -HANDLE_MARGIN_PIXELS / 2);
    if (this.isPanning) {
      index = -1;
    } else if (selectedArea && (isOverHandle || (isWithin(0) && !isWithin(-HANDLE_MARGIN_PIXELS)))) {
      index = this.selectedIndex;
    }
    if (index !== this.selectedIndex) this.selectArea(index);
  }

  // Reads the areas back from Annotorious. An area that did not move keeps its exact coordinates.
  finishDrag() {
    this.isDragging = false;
    if (!this.areas) return;
    const { width, height } = this.viewer.imageSize;
    const draggedAreas = this.annotator.getAnnotations().map(({ id, target }) => {
      const { x, y, w, h } = target.selector.geometry; // `geometry.bounds` lags one pointer event behind.
      const area = [x / width, y / height, w / width, h / height];
      const previousArea = this.areas[id];
      const isUnchanged = previousArea?.every((value, index) => Math.abs(value - area[index]) < 1e-6);
      return isUnchanged ? previousArea : clipToPage(area);
    });
    const areas = draggedAreas.filter((area) => this.areas.includes(area) || Math.min(area[2], area[3]) >= MIN_AREA_SIDE);
    const changedIndex = areas.findIndex((area) => !this.areas.includes(area));
    if (changedIndex >= 0 || areas.length !== this.areas.length) this.updateAreas(areas, changedIndex);
    else this.setAreas(this.areas, this.selectedIndex);
  }

  addArea() {
    this.updateAreas([...this.areas, [...NEW_AREA]], this.areas.length);
  }

  selectNextArea() {
    if (!this.areas.length) return;
    this.pinnedIndex = (this.selectedIndex + 1) % this.areas.length;
    this.selectArea(this.pinnedIndex);
  }

  removeSelectedArea() {
    if (this.selectedIndex >= 0) this.updateAreas(this.areas.toSpliced(this.selectedIndex, 1), -1);
  }

  // Moves the selected area by one step or, if `shouldResize`, moves its right or bottom edge.
  adjustSelectedArea(xDirection, yDirection, shouldResize) {
    const [x, y, width, height] = this.areas[this.selectedIndex];
    const deltaX = xDirection * KEYBOARD_STEP;
    const deltaY = yDirection * KEYBOARD_STEP;
    const area = shouldResize
      ? [x, y, Math.max(width + deltaX, KEYBOARD_STEP), Math.max(height + deltaY, KEYBOARD_STEP)]
      : [clamp(x + deltaX, 0, 1 - width), clamp(y + deltaY, 0, 1 - height), width, height];
    this.updateAreas(this.areas.with(this.selectedIndex, clipToPage(area)), this.selectedIndex);
  }

  // Annotorious disables the viewer's mouse navigation while drawing is enabled, so zooming is implemented here.
  handleWheel(event) {
    event.preventDefault();
    event.stopPropagation();
    const { viewport } = this.viewer.osd;
    const { left, top } = this.viewer.figure.getBoundingClientRect();
    const center = viewport.pointFromPixel(new OpenSeadragon.Point(event.clientX - left, event.clientY - top));
    const delta = clamp(event.deltaY, -MAX_WHEEL_DELTA, MAX_WHEEL_DELTA);
    viewport.zoomBy(2 ** (-delta / WHEEL_DELTA_PER_DOUBLING), center).applyConstraints();
  }

  // A drag pans while the space bar is held.
  handleSpaceKey(event) {
    event.preventDefault();
    this.isPanning = event.type === "keydown";
    this.selectArea(-1);
  }
}

function buildAnnotation(id, area, { width, height }) {
  const [x, y, w, h] = [area[0] * width, area[1] * height, area[2] * width, area[3] * height];
  const geometry = { x, y, w, h, bounds: { minX: x, minY: y, maxX: x + w, maxY: y + h } };
  return { id, bodies: [], target: { annotation: id, selector: { type: "RECTANGLE", geometry } } };
}

function clamp(value, minimum, maximum) {
  return Math.min(Math.max(value, minimum), maximum);
}

function clipToPage([x, y, width, height]) {
  const [left, top, right, bottom] = [x, y, x + width, y + height].map((edge) => clamp(edge, 0, 1));
  return [left, top, right - left, bottom - top];
}
