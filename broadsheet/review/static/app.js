// The entry point: it maps keys, buttons and the URL to actions.

import { enqueue, enqueueUnlessFailed } from "./actions.js";
import { fetchJson } from "./api.js";
import { ArticleEditor } from "./articles.js";
import { closeContactSheet } from "./contact_sheet.js";
import { $ } from "./dom.js";
import { NO_SELECTION, loadNextBatch, navigate, registerEditors, showAdjacentItem } from "./navigation.js";
import { PageEditor } from "./pages.js";
import {
  clearLabel,
  dismissErrors,
  drawAuditSample,
  hasFailedSave,
  redoLastEdit,
  retryFailedSaves,
  undoLastEdit,
} from "./saving.js";
import { getQueueName, parseRoute, state } from "./state.js";

const PAGE_TURN_ACTIONS = { ArrowLeft: () => showAdjacentItem(-1), ArrowRight: () => showAdjacentItem(1) };

// Returns the function that `key` runs, or undefined.
function getKeyAction(key, isShiftPressed) {
  // The contact sheet covers the item, so no key may change its label.
  if (state.contactSheet) return ["i", "Escape"].includes(key) ? closeContactSheet : undefined;
  // Until the user retries or dismisses the displayed item's failed save, no key may replace that change.
  if (hasFailedSave(state.item)) {
    const isFailedUndo = state.failedSaves.some(({ change }) => change.direction === "undo");
    if (key !== "z" || isShiftPressed || !isFailedUndo) return PAGE_TURN_ACTIONS[key];
  }
  if (key === "z") return isShiftPressed ? redoLastEdit : undoLastEdit;
  const editorAction = state.item && state.editor.getKeyAction(key, isShiftPressed);
  return editorAction ?? { ...PAGE_TURN_ACTIONS, c: clearLabel }[key];
}

function enqueueKey(key, isShiftPressed = false) {
  enqueueUnlessFailed(() => getKeyAction(key, isShiftPressed)?.());
}

// Returns whether the focused control needs `key`. The list of titles uses letters to search.
function isKeyForControl(control, key) {
  if (control.matches("#title, #query")) return true;
  if (control.matches("select, input")) return key.length > 1;
  return key === "Enter" && control.matches("button") && !state.editor.isDrawing;
}

function handleKeyDown(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isBrowserShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (isBrowserShortcut || ["Tab", " ", "Shift"].includes(key) || isKeyForControl(event.target, key)) return;
  if (event.target.matches("select, input, button") || /^(Arrow|Page|Backspace|z$)/.test(key)) event.preventDefault();
  if (event.target.matches("select, input")) event.target.blur();
  if (key === "z") event.stopPropagation(); // Annotorious would run its own undo.
  const allowsRepeat = /^(Arrow|Page)/.test(key) && state.pendingActionCount === 0;
  if (!event.repeat || allowsRepeat) enqueueKey(key, event.shiftKey);
}

function handleHashChange() {
  const route = parseRoute(location.hash);
  enqueue(() => {
    state.route = route;
    return navigate();
  });
}

function addEventListeners() {
  addEventListener("keydown", handleKeyDown, { capture: true });
  addEventListener("hashchange", handleHashChange);
  // After a mouse click (`detail` > 0), the control gives up the focus, so that keys apply to the item again.
  addEventListener("click", (event) => {
    if (event.detail) event.target.closest("button, #threshold")?.blur();
  });
  addEventListener("beforeunload", (event) => {
    if (state.failedSaves.length || state.saveStatus === "saving") event.preventDefault();
  });
  for (const button of document.querySelectorAll("[data-key]")) {
    button.onclick = () => enqueueKey(button.dataset.key, "shift" in button.dataset);
  }
  for (const tab of document.querySelectorAll("nav button")) {
    tab.onclick = () => enqueue(() => navigate({ view: tab.dataset.view, ...NO_SELECTION }));
  }
  for (const name of ["title", "year", "keep", "queue", "model", "second"]) {
    $(`#${name}`).onchange = ({ target }) => {
      const keepsItem = ["model", "second"].includes(name);
      const routeChanges = { [name]: target.value, ...(keepsItem ? {} : NO_SELECTION) };
      target.blur();
      enqueue(() => navigate(routeChanges));
    };
  }
  $("#search").onsubmit = (event) => {
    event.preventDefault();
    const query = $("#query").value.trim() || null;
    $("#query").blur();
    enqueue(() => navigate({ query, ...NO_SELECTION }));
  };
  $("#query").oninput = ({ target, inputType }) => {
    const isClearedByButton = !target.value && !inputType;
    if (isClearedByButton) $("#search").requestSubmit();
  };
  $("#threshold").oninput = ({ target }) => {
    state.contactSheet = null;
    state.route.threshold = Number(target.value);
    enqueue(() => state.item && state.editor.applyThreshold?.());
  };
  $("#load-more").onclick = (event) => {
    const isRepeatedClick = event.detail > 1 || state.pendingActionCount > 0;
    if (!isRepeatedClick) enqueue(getQueueName() === "audit" ? drawAuditSample : loadNextBatch);
  };
  $("#retry").onclick = () => enqueue(retryFailedSaves);
  $("#dismiss").onclick = () => enqueue(dismissErrors);
}

async function initializeApp() {
  const workspace = await fetchJson("workspace");
  state.workspace = workspace;
  $("#workspace-name").textContent = workspace.root.split("/").at(-1);
  $("#workspace-name").title = workspace.root;
  for (const tab of document.querySelectorAll("nav button")) {
    tab.hidden = !(tab.dataset.view === "articles" ? workspace.has_articles : workspace.first_page);
  }
  registerEditors(new PageEditor(), new ArticleEditor());
  addEventListeners();
  await navigate(workspace.first_page ? {} : { view: "articles" });
}

enqueue(initializeApp);
