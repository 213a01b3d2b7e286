// Displays the progress of the audit sample, and the intervals that its finished items give.

import { fetchJson } from "./api.js";
import { $, formatCount } from "./dom.js";
import { getQueueName, state } from "./state.js";

// The estimate is slow to compute, so it loads in the background. `key` identifies the state that it describes.
const estimate = { key: null, text: "", isLoading: false };

export function renderAuditSummary() {
  const { list, editor, route, savedChangeCount } = state;
  if (getQueueName() !== "audit" || list.items.length === 0) {
    $("#audit-summary").textContent = "";
    return;
  }
  const finishedCount = list.items.filter((item) => item.state && item.state !== "mixed").length;
  const progress = `Finished: ${finishedCount} of ${formatCount(list.items.length, editor.itemNoun)}.`;
  const query = { model: route.model, threshold: route.threshold };
  const hasEstimate = route.model && finishedCount > 0;
  const key = JSON.stringify([editor.task, query, finishedCount, savedChangeCount]);
  const isIdle = state.pendingActionCount === 0 && !estimate.isLoading;
  if (hasEstimate && isIdle && key !== estimate.key) loadEstimate(key, editor, query);
  const estimateText = key === estimate.key ? estimate.text : "Measuring the model…";
  $("#audit-summary").textContent = hasEstimate ? `${progress} ${estimateText}` : progress;
}

async function loadEstimate(key, editor, query) {
  estimate.isLoading = true;
  const text = await describeEstimate(editor, query).catch((error) => `The model is not measured: ${error.message}.`);
  Object.assign(estimate, { key, text, isLoading: false });
  renderAuditSummary();
}

async function describeEstimate(editor, query) {
  const { used, rates, training_set_unknown: isTrainingSetUnknown } = await fetchJson(`${editor.task}/audit`, query);
  if (isTrainingSetUnknown) return `${query.model} is not measured, because its directory is unavailable.`;
  const rule = `An audit ${editor.itemNoun} counts if it is scored, was not trained on and follows no unfinished one.`;
  if (used === 0) return `None counts yet. ${rule}`;
  const [[unit, { accuracy }]] = Object.entries(rates);
  const interval = accuracy.low == null ? "" : ` (95% interval ${formatError(accuracy.high)} to ${formatError(accuracy.low)})`;
  const errorRate = `${query.model} misclassifies ${formatError(accuracy.value)} of ${unit}${interval}`;
  const benefit = (await editor.describeAuditBenefit?.(query)) ?? "";
  return `${errorRate}, measured on ${formatCount(used, editor.itemNoun)}. ${benefit}`;
}

function formatError(accuracy) {
  return `${(100 * (1 - accuracy)).toFixed(1)}%`;
}
