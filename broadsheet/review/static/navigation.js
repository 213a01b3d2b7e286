// Actions that change the view, the list or the displayed item.

import { enqueue } from "./actions.js";
import { fetchJson, getItemKey } from "./api.js";
import { $, formatCount, setOptions } from "./dom.js";
import { render } from "./render.js";
import { renderQueue, renderSearchResults, renderVolume } from "./sidebar.js";
import { findListIndex, getModelNames, getQueueName, getSearchQuery, state } from "./state.js";

const PREFETCH_COUNT = 3;
const KEEP_OPTIONS = [["", "All"], ["editorial", "Editorial"], ["ad", "Ads"]];
const BATCH_START = { skip: null, after_priority: null, after_id: null };
export const NO_SELECTION = { id: null, shard: null, box: null, ...BATCH_START };

const editorsByView = {};
let catalogPollTimer;

export function registerEditors(pageEditor, articleEditor) {
  Object.assign(editorsByView, { browse: pageEditor, pages: pageEditor, articles: articleEditor });
}

// Applies `routeChanges`. The item loads before the list, which is slow in a large workspace.
export async function navigate(routeChanges = {}) {
  const { route, workspace } = state;
  Object.assign(route, routeChanges);
  state.editor?.hide?.();
  Object.assign(state, { editor: editorsByView[route.view], item: null, contactSheet: null, list: { items: [], isLoading: false } });
  renderToolbar();
  const needsDefaultVolume = route.view === "browse" && route.title == null && !route.query;
  const requestedItem = route.id ? route : needsDefaultVolume && workspace.first_page;
  let itemError;
  try {
    if (requestedItem) await showItem(requestedItem);
  } catch (error) {
    itemError = error;
  }
  if (needsDefaultVolume && state.item) {
    route.title = state.item.title ?? "";
    route.year = state.item.day?.slice(0, 4) ?? "";
  }
  await loadList();
  if (itemError) throw itemError; // The list's first item is displayed instead, with this message.
}

// Displays `page` with the list of its volume, so that its label is not attributed to the queue that was open.
export async function openInBrowseView(page) {
  await navigate({ ...NO_SELECTION, ...getItemKey(page), view: "browse", title: null, query: null });
}

// Displays the item of an earlier route, with that route's list. The models and the threshold stay as they are.
export async function restoreRoute(route) {
  const { view, queue, title, year, query, keep, id, shard } = route;
  const listKeys = view === "browse" ? ["view", "title", "year", "query", "keep"] : ["view", "queue"];
  if (listKeys.every((key) => route[key] === state.route[key])) await showItem({ id, shard });
  else await navigate({ view, queue, title, year, query, keep, id, shard, ...BATCH_START });
}

export async function showItem(item) {
  const key = getItemKey(item);
  const details = await fetchJson(`${state.editor.task}/item`, { ...key, model: getModelNames() });
  Object.assign(state, { item: { ...key, ...details }, contactSheet: null, emptyMessage: null, error: null });
  Object.assign(state.route, key);
  updateListedState(state.item);
  render();
  await state.editor.show(state.item);
  prefetchAdjacentItems();
}

// Copies the label state of `item` to its entry in the list, if it has one.
export function updateListedState(item) {
  const listedItem = state.list.items[findListIndex(item)];
  if (listedItem) listedItem.state = item.state;
}

export async function showAdjacentItem(offset) {
  let item;
  if (state.item) item = await getAdjacentItem(offset);
  else if (offset < 0) item = state.list.items.at(-1);
  if (item) await showItem(item);
}

// Shows the next item, or the end of the queue. In the last page of a volume, it shows that page again.
export async function advance() {
  const nextItem = await getAdjacentItem(1);
  if (nextItem) await showItem(nextItem);
  else if (getQueueName()) showEmptyMessage(formatEndOfQueueMessage());
  else await showItem(state.item);
}

// Loads the queue's next batch or, after its last batch, the first one again.
export async function loadNextBatch() {
  const { items, hasMore } = state.list;
  const lastItem = items.at(-1);
  let position = {};
  if (hasMore && lastItem.priority != null) {
    position = { after_priority: lastItem.priority, after_id: lastItem.id };
  } else if (hasMore) {
    // A labelled item leaves the sample, so only the unlabelled ones have to be skipped.
    position = { skip: Number(state.route.skip ?? 0) + items.filter((item) => !item.state).length };
  }
  await navigate({ ...NO_SELECTION, ...position });
}

// Returns the listed item at `offset` from the displayed one, or undefined at the end of the list.
// While the catalog is loading, this waits for the item: otherwise the next key would apply to the same item again.
async function getAdjacentItem(offset) {
  const index = findListIndex(state.item);
  const adjacentItem = state.list.items[index + offset];
  if (!state.list.isLoading || (index >= 0 && adjacentItem)) return adjacentItem;
  await new Promise((resolve) => setTimeout(resolve, 100));
  await loadList();
  return getAdjacentItem(offset);
}

// Loads the side panel, and shows its first item if no item is displayed.
async function loadList() {
  const { route } = state;
  const renderBrowseList = route.query ? renderSearchResults : renderVolume;
  state.list = await (route.view === "browse" ? renderBrowseList : renderQueue)(route, state.editor);
  const { items, isLoading, emptyMessage = "This list is empty." } = state.list;
  for (const item of items) item.button.onclick = () => enqueue(() => showItem(item));
  if (isLoading) scheduleCatalogPoll();

  const isAudit = getQueueName() === "audit";
  if (state.item) {
    updateListedState(state.item);
    prefetchAdjacentItems();
    if (getSearchQuery()) state.editor.renderOverlays(); // The list has the boxes to highlight.
  } else if (items.length) {
    const unfinishedItem = items.find((item) => !item.state || item.state === "mixed");
    await showItem(isAudit && unfinishedItem ? unfinishedItem : items[0]);
  } else if (isAudit) {
    showEmptyMessage("There is no audit sample yet. Before you train, draw one with “Set aside”.");
  } else {
    showEmptyMessage(emptyMessage);
  }
}

function scheduleCatalogPoll() {
  const reloadVolume = async () => {
    if (state.route.view === "browse") await loadList();
  };
  clearTimeout(catalogPollTimer);
  catalogPollTimer = setTimeout(() => enqueue(reloadVolume), state.list.items.length ? 1500 : 150);
}

function prefetchAdjacentItems() {
  const { items } = state.list;
  const index = findListIndex(state.item);
  const previousItems = index > 0 ? [items[index - 1]] : [];
  state.editor.prefetch?.([...items.slice(index + 1, index + 1 + PREFETCH_COUNT), ...previousItems]);
}

function showEmptyMessage(message) {
  state.editor.hide?.();
  Object.assign(state, { item: null, emptyMessage: message });
  Object.assign(state.route, { id: null, shard: null });
}

function formatEndOfQueueMessage() {
  const { list, route, editor } = state;
  const queueName = getQueueName();
  const skippedCount = queueName === "errors" ? 0 : list.items.filter((item) => !item.state).length;
  if (skippedCount > 0) {
    return `This is the end of the list. You skipped ${formatCount(skippedCount, editor.itemNoun)}, which you can open in the list.`;
  }
  if (list.items.some((item) => item.state === "mixed")) {
    return "This is the end of the list. Mixed pages are not finished until you draw them in the queue “Mixed pages to draw”.";
  }
  if (list.hasMore) return "This batch is finished. “Next batch” loads more items.";
  if (Number(route.skip) > 0 || route.after_id) {
    return "This was the last batch. “Next batch” returns to any items that you skipped in earlier batches.";
  }
  const nextCommand = queueName === "audit" ? "broadsheet export" : `broadsheet label ${editor.task}`;
  return `This queue is finished. Choose another queue, or run “${nextCommand}”.`;
}

function renderToolbar() {
  const { route, workspace, editor } = state;
  document.body.dataset.view = route.view;
  for (const tab of document.querySelectorAll("nav button")) tab.ariaCurrent = tab.dataset.view === route.view;
  const modelOptions = workspace.models[editor.task].map((name) => [name, name]);
  route.model = setOptions($("#model"), modelOptions, route.model);
  route.second = setOptions($("#second"), [["", "none"], ...modelOptions], route.second);
  route.keep = setOptions($("#keep"), KEEP_OPTIONS, route.model && route.keep);
  $("#keep").hidden = !(route.model && route.query);
  $("#query").value = route.query ?? "";
  $("#volume").hidden = Boolean(route.query);
  $("#models").hidden = modelOptions.length === 0;
  $("#no-model").hidden = modelOptions.length > 0;
  $("#second").parentNode.hidden = modelOptions.length < 2;
}
