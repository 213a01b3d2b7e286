// Renders a page and maps keys to its labelling actions.

import { enqueue, reportError } from "./actions.js";
import { fetchJson, getItemKey } from "./api.js";
import { openContactSheet } from "./contact_sheet.js";
import { $, formatCount, formatDate } from "./dom.js";
import { AreaEditor } from "./drawing.js";
import { saveAndAdvance, saveLabel } from "./saving.js";
import { findListIndex, getModelNames, getQueueName, state } from "./state.js";
import { ScanViewer, buildScanUrl } from "./viewer.js";

const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const OVERVIEW_SIDE_PIXELS = 1500;

export class PageEditor {
  task = "ads";
  itemNoun = "page";
  groupNoun = "titles";
  hasMixedQueue = true;
  proposals = []; // One for each model: { ads, other_regions }, or null if it has none for the page.
  showsOtherRegions = false;

  constructor() {
    // An image element does not expose the response body, so the request is repeated to get the error message.
    const reportScanError = (url) => {
      const query = Object.fromEntries(new URL(url, location).searchParams);
      fetchJson("ads/scan", query).catch(reportError);
    };
    this.viewers = [...document.querySelectorAll("figure")].map((figure) => new ScanViewer(figure, reportScanError));
    this.viewers.forEach((viewer, index) => viewer.followViewport(this.viewers[1 - index]));
  }

  formatHeading(page) {
    return this.formatListRow(page).join(" · ");
  }

  formatListRow(page) {
    return [`${formatDate(page.day)}, page ${page.name ?? "?"}`, page.title ?? "Untitled"];
  }

  formatBadge(page) {
    const drawn = `Finished, ${formatCount(page.label?.ads.length ?? 0, "area")}`;
    return { editorial: "All editorial", ad: "All ad", mixed: "Mixed, not finished", drawn }[page.state];
  }

  // Returns a sentence about the precision that the audit sample gives the share of advertisements.
  async describeAuditBenefit(query) {
    const margins = await fetchJson("ads/share-margins", query);
    if (!margins) return "The share of ads needs more audit pages for an interval.";
    const [below, above] = margins.map((margin) => (100 * margin).toFixed(1));
    return `The share of ads by words has a 95% interval of −${below} to +${above} points.`;
  }

  get storedAreas() {
    return this.page.label?.ads ?? [];
  }

  get isDrawing() {
    return Boolean(this.areaEditor?.areas);
  }

  // The first model's proposed areas, or undefined if the page is finished, has areas or has no proposal.
  get acceptableAreas() {
    return this.page.label?.finished || this.storedAreas.length ? undefined : this.proposals[0]?.ads;
  }

  get canAcceptProposal() {
    return Boolean(this.page && this.acceptableAreas) && !document.body.matches(".overlay-hidden");
  }

  async show(page) {
    this.hide();
    Object.assign(this, { page, proposals: [], proposalThreshold: null });
    if (page.problem) reportError(new Error(page.problem));
    this.viewers[1].figure.hidden = getModelNames().length < 2;
    this.visibleViewers = this.viewers.filter((viewer) => !viewer.figure.hidden);
    for (const viewer of this.visibleViewers) viewer.osd.forceResize();
    await Promise.all(this.visibleViewers.map((viewer) => viewer.open(page)));
    await this.applyThreshold();
    if (page.state === "mixed" && getQueueName() === "mixed") this.startDrawing();
  }

  // Loads the proposals for the route's threshold, unless they are loaded, and displays them.
  async applyThreshold() {
    const { threshold } = state.route;
    if (threshold === this.proposalThreshold) return;
    this.proposals = []; // If the request fails, an outdated proposal must not be accepted.
    try {
      const fetchProposal = (model) => fetchJson("ads/proposal", { ...getItemKey(this.page), model, threshold });
      this.proposals = await Promise.all(getModelNames().map(fetchProposal));
    } finally {
      this.proposalThreshold = this.proposals.length ? threshold : null;
      this.renderOverlays();
    }
  }

  // Loads the scans of `pages` into the browser's cache. The references keep the requests from being cancelled.
  prefetch(pages) {
    this.prefetchedImages = pages.map((page) =>
      Object.assign(new Image(), { src: buildScanUrl(page, OVERVIEW_SIDE_PIXELS) }),
    );
  }

  renderOverlays() {
    const { page } = this;
    const hidesPredictions = page.blind || this.isDrawing;
    this.visibleViewers.forEach((viewer, index) => {
      const proposal = this.proposals[index];
      const showsProposal = this.acceptableAreas || page.boxes.length === 0;
      const predictions = {
        modelName: getModelNames()[index],
        scores: page.scores[index],
        otherScores: page.scores[1 - index],
        proposedAds: showsProposal ? proposal?.ads : null,
        otherRegions: this.showsOtherRegions ? proposal?.other_regions : [],
      };
      viewer.renderOverlay({
        ...(hidesPredictions ? {} : predictions),
        threshold: state.route.threshold,
        areas: this.storedAreas,
        boxIds: state.list.items[findListIndex(page)]?.box_ids ?? [state.route.box],
      });
    });
  }

  // Called after the page's label has been saved.
  handleSaved() {
    if (this.isDrawing && !this.areaEditor.hasUnsavedChanges) {
      const { selectedIndex } = this.areaEditor;
      this.areaEditor.setAreas(this.storedAreas, selectedIndex < this.storedAreas.length ? selectedIndex : -1);
    }
    this.renderOverlays();
  }

  // Enters drawing mode with the stored areas or, for an unfinished page without areas, the model's proposal.
  startDrawing() {
    const [model] = getModelNames();
    const areas = this.acceptableAreas ?? this.storedAreas;
    this.areaEditor ??= new AreaEditor(this.viewers[0], enqueue);
    this.areaEditor.setAreas(areas);
    document.body.classList.remove("overlay-hidden");
    document.body.classList.add("drawing");
    this.renderOverlays();
    const isProposal = areas.length > 0 && this.storedAreas.length === 0;
    $("figcaption").textContent = isProposal ? `Proposed by ${model}` : "Drag around each advertisement";
  }

  // Displays the unsaved `areas`, such as a proposal, that an undo has returned to.
  restoreDraft(areas) {
    if (this.isDrawing) this.areaEditor.setAreas(areas);
  }

  hide() {
    this.stopDrawing();
    for (const viewer of this.viewers) viewer.updateTooltip(null);
  }

  stopDrawing() {
    if (this.isDrawing) this.areaEditor.setAreas(null);
    document.body.classList.remove("drawing");
  }

  // Saves the drawn areas if they have changed. A finished page stays finished while it is corrected.
  async saveDrawnChanges() {
    if (!this.isDrawing || !this.areaEditor.hasUnsavedChanges) return;
    this.areaEditor.hasUnsavedChanges = false;
    const { areas: ads, unchangedAreas } = this.areaEditor;
    const proposal = this.storedAreas.length ? null : unchangedAreas;
    await saveLabel({ finished: this.page.state === "drawn" && ads.length > 0, ads }, proposal);
  }

  // Returns the function that `key` runs, or undefined.
  getKeyAction(key, isShiftPressed) {
    const { areaEditor } = this;
    if (!this.isDrawing) {
      return {
        e: () => saveAndAdvance({ finished: true, ads: [] }),
        a: () => saveAndAdvance({ finished: true, ads: [[0, 0, 1, 1]] }),
        m: () => saveAndAdvance({ finished: false, ads: this.page.state === "ad" ? [] : this.storedAreas }),
        p: () => this.canAcceptProposal && saveAndAdvance({ finished: true, ads: this.acceptableAreas }),
        d: () => this.startDrawing(),
        i: openContactSheet,
        r: () => {
          this.showsOtherRegions = !this.showsOtherRegions;
          this.renderOverlays();
        },
        h: () => document.body.classList.toggle("overlay-hidden"),
      }[key];
    }
    if (key in ARROW_DIRECTIONS && areaEditor.selectedIndex >= 0) {
      return () => areaEditor.adjustSelectedArea(...ARROW_DIRECTIONS[key], isShiftPressed);
    }
    return {
      Enter: () => saveAndAdvance({ finished: true, ads: areaEditor.areas }),
      Escape: () => {
        this.stopDrawing();
        this.renderOverlays();
      },
      n: () => areaEditor.addArea(),
      s: () => areaEditor.selectNextArea(),
      Delete: () => areaEditor.removeSelectedArea(),
      Backspace: () => areaEditor.removeSelectedArea(),
      c: () => {}, // Disables the global "clear label" key.
    }[key];
  }
}
