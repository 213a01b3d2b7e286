// Displays the state. The editors display the item itself, and sidebar.js creates the list.

import { renderAuditSummary } from "./audit.js";
import { $, formatCount } from "./dom.js";
import { findListIndex, formatRoute, state } from "./state.js";

const SAVE_STATUS_TEXTS = { "": "", saving: "Saving…", saved: "Saved" };

export function render() {
  const { item, editor, route } = state;
  document.body.ariaBusy = state.pendingActionCount > 0;
  $("#heading").textContent = item ? editor.formatHeading(item) : "";
  $("#heading").title = $("#heading").textContent;
  $("#state").textContent = item ? (editor.formatBadge(item) ?? "Not labelled") : "";
  $("#audit").hidden = !item?.audit;
  $("#empty-message").hidden = !state.emptyMessage;
  $("#empty-message").textContent = state.emptyMessage;
  $("#threshold").value = route.threshold;
  $("#threshold-value").textContent = route.threshold.toFixed(2);
  $("#contact-sheet").hidden = !state.contactSheet;
  renderKeyButtons();
  renderSaveStatus();
  renderErrors();
  renderAuditSummary();
  renderListStates();
  if (state.pendingActionCount === 0) history.replaceState(null, "", formatRoute(route));
}

function renderKeyButtons() {
  const { item, editor, contactSheet } = state;
  const isAvailableByKey = {
    p: editor?.canAcceptProposal,
    r: editor?.proposals?.some((proposal) => proposal?.other_regions.length),
  };
  for (const button of document.querySelectorAll(".keys button")) {
    const { key } = button.dataset;
    const isAvailable = key === "z" || (item && (key in isAvailableByKey ? isAvailableByKey[key] : true));
    button.disabled = contactSheet ? key !== "i" : !isAvailable;
  }
  $('[data-key="i"]').ariaPressed = Boolean(contactSheet);
  $('[data-key="r"]').ariaPressed = Boolean(editor?.showsOtherRegions);
}

function renderSaveStatus() {
  const failureCount = state.failedSaves.length;
  const showsFailures = failureCount > 0 && state.saveStatus !== "saving";
  const text = showsFailures ? `${formatCount(failureCount, "change")} not saved` : SAVE_STATUS_TEXTS[state.saveStatus];
  $("#save-status").textContent = text;
}

function renderErrors() {
  const { failedSaves, error } = state;
  const messages = [...failedSaves.map(({ message }) => message), error].filter(Boolean);
  $("#error").hidden = messages.length === 0;
  $("#error span").textContent = messages.map((text) => `${text[0].toUpperCase()}${text.slice(1)}.`).join("\n");
  $("#retry").hidden = failedSaves.length === 0;
  $("#retry").textContent = failedSaves.some(({ isConflict }) => isConflict) ? "Save mine instead" : "Try again";
}

function renderListStates() {
  const currentIndex = findListIndex(state.item);
  for (const [index, { button, state: labelState }] of state.list.items.entries()) {
    if (labelState) button.dataset.state = labelState;
    else delete button.dataset.state;
    const isCurrent = index === currentIndex;
    if (isCurrent && !button.ariaCurrent) button.scrollIntoView({ block: "nearest" });
    button.ariaCurrent = isCurrent ? "true" : null;
  }
}
