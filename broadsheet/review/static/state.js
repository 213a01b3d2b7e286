// The app's state. Actions change it, and render.js displays it.

const DEFAULT_THRESHOLD = 0.5;
const VIEWS = ["browse", "pages", "articles"];

export const state = {
  workspace: null, // The response of api/workspace.
  // The view, queue, title, year, search, models, threshold, item and highlighted box. The URL's fragment mirrors it.
  route: parseRoute(location.hash),
  editor: null, // The PageEditor or ArticleEditor of the view.
  item: null, // The displayed page or article.
  contactSheet: null, // The pages of the item's issue, while they are displayed instead of the item.
  emptyMessage: null, // Displayed instead of an item.
  list: { items: [], isLoading: false },
  error: null, // The message of the last failure that was not a save.
  saveStatus: "", // "", "saving" or "saved".
  savedChangeCount: 0,
  failedSaves: [], // { change, message, isConflict }, at most one for each item. saving.js defines a change.
  undoStack: [],
  redoStack: [],
  pendingActionCount: 0,
};

// Returns the route in a URL fragment. An invalid view or threshold gets its default.
export function parseRoute(fragment) {
  const route = Object.fromEntries(new URLSearchParams(fragment.slice(1)));
  const threshold = Number.parseFloat(route.threshold);
  route.threshold = threshold >= 0 && threshold <= 1 ? threshold : DEFAULT_THRESHOLD;
  if (!VIEWS.includes(route.view)) route.view = VIEWS[0];
  return route;
}

export function formatRoute(route) {
  return `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value != null))}`;
}

export function getModelNames() {
  const { model, second } = state.route;
  return model ? [...new Set([model, second].filter(Boolean))] : [];
}

export function getQueueName() {
  return state.route.view === "browse" ? "" : state.route.queue;
}

// Returns the search that the list shows, or a falsy value if it shows a volume or a queue.
export function getSearchQuery() {
  return state.route.view === "browse" && state.route.query;
}

export function findListIndex(item) {
  return state.list.items.findIndex(({ id }) => id === item?.id);
}
