// Actions that change stored labels: saving, retrying, undo and redo.
//
// An edit is { task, route, heading, previousLabel, label, queueName, previousDraft }: what the user did to one item.
// A change is { edit, direction, expectedLabel }: one attempt to "apply", "undo" or "redo" an edit.
// An edit moves between the undo and redo stacks only after the server has stored the change.

import { SaveError } from "./actions.js";
import { fetchJson, getItemKey } from "./api.js";
import { NO_SELECTION, advance, navigate, restoreRoute, updateListedState } from "./navigation.js";
import { render } from "./render.js";
import { getQueueName, state } from "./state.js";

const HTTP_CONFLICT = 409;

// Saves `label` for the displayed item. An undo displays `previousDraft`, the unsaved areas before the edit, again.
export async function saveLabel(label, previousDraft = null) {
  const { item, editor } = state;
  const edit = {
    task: editor.task,
    route: { ...state.route },
    heading: editor.formatHeading(item),
    previousLabel: item.label,
    label,
    queueName: getQueueName(),
    previousDraft,
  };
  await storeChange({ edit, direction: "apply", expectedLabel: item.label });
  editor.handleSaved?.();
}

export async function saveAndAdvance(label) {
  await saveLabel(label);
  await advance();
}

export async function clearLabel() {
  if (!state.item?.state) return;
  await saveLabel(null);
  if (state.item.audit) await restoreRoute(state.route); // The server hides its predictions again.
}

export function hasFailedSave(item) {
  return state.failedSaves.some(({ change }) => change.edit.route.id === item?.id);
}

export async function undoLastEdit() {
  const edit = state.undoStack.at(-1);
  if (edit?.auditIds) await undoAuditDraw(edit);
  else if (edit) await storeAndShowChange({ edit, direction: "undo", expectedLabel: edit.label });
}

export async function redoLastEdit() {
  const edit = state.redoStack.at(-1);
  if (edit) await storeAndShowChange({ edit, direction: "redo", expectedLabel: edit.previousLabel });
}

export async function retryFailedSaves() {
  for (const { change } of state.failedSaves) await storeAndShowChange(change);
}

// Discards the failed changes. After a conflict, the stored label is not ours, so its edit can no longer be reverted.
export async function dismissErrors() {
  const conflictingEdits = state.failedSaves.filter(({ isConflict }) => isConflict).map(({ change }) => change.edit);
  const needsReload = hasFailedSave(state.item);
  for (const stack of ["undoStack", "redoStack"]) {
    state[stack] = state[stack].filter((edit) => !conflictingEdits.includes(edit));
  }
  Object.assign(state, { failedSaves: [], error: null, saveStatus: "" });
  if (needsReload) await restoreRoute(state.route); // Unsaved areas must not stay on the screen.
}

export async function drawAuditSample() {
  const { task } = state.editor;
  const auditIds = await fetchJson(`${task}/audit`, {}, "POST");
  if (!auditIds.length) throw new Error(`no unlabelled ${state.editor.itemNoun} with text is left to set aside`);
  state.undoStack.push({ task, route: { ...state.route }, auditIds });
  state.redoStack = [];
  await navigate(NO_SELECTION);
}

async function undoAuditDraw({ task, route, auditIds }) {
  await fetchJson(`${task}/audit`, {}, "DELETE", auditIds);
  state.undoStack.pop();
  state.redoStack = [];
  await navigate({ view: route.view, queue: route.queue, ...NO_SELECTION });
}

// The item is displayed after the change, so that undoing an audit label never displays its predictions.
async function storeAndShowChange(change) {
  const { edit, direction } = change;
  const isDisplayed = state.item?.id === edit.route.id;
  await storeChange(change);
  if (isDisplayed && !state.item.audit && state.editor.isDrawing) state.editor.handleSaved();
  else await restoreRoute(edit.route);
  if (direction === "undo" && edit.previousDraft) state.editor.restoreDraft(edit.previousDraft);
}

// Sends `change` to the server. On a failure, it records the change in `state.failedSaves` and throws a SaveError.
async function storeChange(change) {
  const { edit, direction, expectedLabel } = change;
  const isUndo = direction === "undo";
  // The queue decides how a first label may be used. An undo restores an earlier label, which that queue did not choose.
  const query = { ...getItemKey(edit.route), queue: isUndo ? "" : edit.queueName };
  const body = { shown: expectedLabel, label: isUndo ? edit.previousLabel : edit.label };
  const otherFailures = state.failedSaves.filter((failure) => failure.change.edit.route.id !== edit.route.id);
  state.saveStatus = "saving";
  render();
  let savedStatus;
  try {
    savedStatus = await fetchJson(`${edit.task}/item`, query, "PUT", body);
  } catch (error) {
    const failure = { change, message: `Not saved (${edit.heading}): ${error.message}`, isConflict: false };
    Object.assign(state, { saveStatus: "", failedSaves: [...otherFailures, failure] });
    if (error.status === HTTP_CONFLICT) await showConflict(failure);
    throw new SaveError();
  }
  Object.assign(state, { saveStatus: "saved", failedSaves: otherFailures });
  state.savedChangeCount += 1;
  if (state.item?.id === edit.route.id) Object.assign(state.item, savedStatus);
  updateListedState({ id: edit.route.id, ...savedStatus });
  updateStacks(change);
}

// Displays the stored version, and makes a retry of `failure` replace that version.
async function showConflict(failure) {
  const { change } = failure;
  await restoreRoute(change.edit.route);
  change.expectedLabel = state.item.label;
  if (change.direction === "apply") change.edit.previousLabel = state.item.label;
  failure.isConflict = true;
  failure.message += ", and you now see that version";
}

function updateStacks({ edit, direction }) {
  const isOtherEdit = (other) => other !== edit;
  if (direction === "undo") {
    state.undoStack = state.undoStack.filter(isOtherEdit);
    state.redoStack.push(edit);
  } else {
    state.undoStack.push(edit);
    state.redoStack = direction === "redo" ? state.redoStack.filter(isOtherEdit) : [];
  }
}
