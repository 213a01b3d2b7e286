// Runs actions one at a time, so that a key applies to the item that the earlier keys led to.

import { render } from "./render.js";
import { state } from "./state.js";

let lastAction = Promise.resolve();
let failureCount = 0;

// Thrown after a failed save, whose message is in `state.failedSaves`. It ends the current action.
export class SaveError extends Error {}

// Runs `action` after all earlier actions. The editor's drawn changes are saved before and after it.
export function enqueue(action = () => {}) {
  const saveDrawnChanges = () => state.editor?.saveDrawnChanges?.();
  state.pendingActionCount += 1;
  document.body.ariaBusy = true;
  lastAction = lastAction
    .then(saveDrawnChanges)
    .then(action)
    .then(saveDrawnChanges)
    .catch(reportError)
    .finally(() => {
      state.pendingActionCount -= 1;
      render();
    });
}

// Like `enqueue`, but skips `action` if an earlier action fails first. It was then meant for another item.
export function enqueueUnlessFailed(action) {
  const failureCountAtEnqueue = failureCount;
  enqueue(() => (failureCount === failureCountAtEnqueue ? action() : undefined));
}

export function reportError(error) {
  failureCount += 1;
  if (!(error instanceof SaveError)) state.error = error.message;
  render();
}
