// The side panel, which lists the pages of one title and year, the results of a search, or the items of a queue.

import { fetchJson } from "./api.js";
import { $, createElement, formatCount, formatDate, setOptions } from "./dom.js";

const QUEUES = {
  sample: { label: "Sample", description: "Spread over titles, years and weekdays. Start here." },
  mixed: {
    label: "Mixed pages to draw",
    description: "The second pass: draw the advertisements of pages that you marked as mixed.",
  },
  uncertain: {
    label: "Least certain",
    description: "Items with scores closest to 0.5. They are never used to estimate an error rate.",
  },
  errors: {
    label: "Likely label errors",
    description: "Items where a confident prediction contradicts your label, or else the label that came with the data.",
  },
  audit: {
    label: "Audit sample",
    description: "Drawn at random and never trained on. Exports report the model's error rates on these items.",
  },
  finished: { label: "Finished", description: "Every item that has a label." },
};
const MODEL_QUEUE_NAMES = ["uncertain", "errors"];

// Renders the queue that `route` names, and returns the list. Each of its items has a `button`.
// Sets `route.queue` to the first available queue if the named one is not available.
export async function renderQueue(route, editor) {
  const queueNames = Object.keys(QUEUES)
    .filter((name) => route.model || !MODEL_QUEUE_NAMES.includes(name))
    .filter((name) => editor.hasMixedQueue || name !== "mixed");
  route.queue = setOptions($("#queue"), queueNames.map((name) => [name, QUEUES[name].label]), route.queue);
  $("#list").replaceChildren();
  $("#list-description").textContent = "Loading…";

  const { queue: name, model, skip, after_priority, after_id } = route;
  const response = await fetchJson(`${editor.task}/queue`, { name, model, skip, after_priority, after_id });
  const { items, has_more: hasMore, draw: auditDrawSize } = response;
  const hasBatches = ["sample", ...MODEL_QUEUE_NAMES].includes(name);
  let description = QUEUES[name].description.replace("titles", editor.groupNoun);
  if (hasMore && !hasBatches) description += ` Only the first ${formatCount(items.length, editor.itemNoun)} are listed.`;
  $("#list-description").textContent = description;
  $("#load-more").hidden = name === "audit" ? auditDrawSize === 0 : !hasBatches;
  if (route.queue === "audit") {
    const noun = items.length ? `more ${editor.itemNoun}` : editor.itemNoun;
    $("#load-more").textContent = `Set aside ${formatCount(auditDrawSize, noun)}`;
  } else {
    $("#load-more").textContent = "Next batch";
  }
  renderRows(items, editor);
  return { items, hasMore: hasMore && hasBatches, isLoading: false };
}

// Renders the pages that match the search in `route`, and returns the list. Each of its items has a `button`.
export async function renderSearchResults({ query, model, keep, threshold }, editor) {
  $("#list").replaceChildren();
  $("#list-description").textContent = "Searching…";
  $("#load-more").hidden = true;
  let response;
  try {
    response = await fetchJson("ads/search", { query, model, keep, threshold });
  } catch (error) {
    $("#list-description").textContent = "";
    return { items: [], isLoading: false, emptyMessage: `The search failed: ${error.message}.` };
  }
  const { items, has_more: hasMore, unscored_count: unscoredCount } = response;
  const pageCount = formatCount(items.length, "matching page");
  let description = hasMore ? `These are the first ${pageCount}. Add words to narrow the search.` : `${pageCount}.`;
  if (unscoredCount) description += ` Matches on unscored pages, which are not listed: ${unscoredCount}.`;
  $("#list-description").textContent = description;
  renderRows(items, editor);
  for (const { button, snippet } of items) {
    button.append(createElement("small", { className: "snippet", dir: "auto", textContent: snippet }));
  }
  return { items, isLoading: false, emptyMessage: "No text matches this search." };
}

function renderRows(items, editor) {
  for (const item of items) {
    const [primaryText, secondaryText] = editor.formatListRow(item);
    item.button = createElement("button", { className: "row", textContent: primaryText, title: primaryText });
    item.button.append(createElement("small", { textContent: secondaryText }));
  }
  $("#list").replaceChildren(...items.map((item) => item.button));
}

// Renders the volume (a title's year) that `route` names, and returns the list. Each of its items has a `button`.
// Sets `route.title` and `route.year` to the first available values if the named ones do not exist.
export async function renderVolume(route) {
  const { complete: isCatalogComplete, volumes } = await fetchJson("volumes");
  const titles = [...new Set(volumes.map((volume) => volume.title ?? ""))];
  $("#list-description").textContent = isCatalogComplete ? "" : "Still reading the list of titles…";
  $("#load-more").hidden = true;
  if (!isCatalogComplete && !titles.includes(route.title)) return { items: [], isLoading: true };
  route.title = setOptions($("#title"), titles.map((title) => [title, title || "Untitled"]), route.title);

  const titleVolumes = volumes.filter((volume) => (volume.title ?? "") === route.title);
  const yearOptions = titleVolumes.map((volume) => [formatVolumeKey(volume), formatVolumeLabel(volume)]);
  const containsItem = ({ year, first_shard }) => `${year ?? ""}` === route.year?.split(".")[0] && first_shard <= route.shard;
  const itemVolume = route.shard ? titleVolumes.findLast(containsItem) : undefined;
  const selectedKey = setOptions($("#year"), yearOptions, itemVolume ? formatVolumeKey(itemVolume) : route.year);
  if (isCatalogComplete) route.year = selectedKey;

  const volume = titleVolumes.find((candidate) => formatVolumeKey(candidate) === selectedKey);
  const pages = volume ? await fetchJson("volume", { title: volume.title, year: volume.year, part: volume.part }) : [];
  const elements = [];
  for (const [index, page] of pages.entries()) {
    if (index === 0 || page.day !== pages[index - 1].day) {
      elements.push(createElement("h4", { textContent: formatDate(page.day) }));
    }
    page.button = createElement("button", { className: "chip", textContent: page.name ?? "?", title: page.id });
    elements.push(page.button);
  }
  $("#list").replaceChildren(...elements);
  return { items: pages, isLoading: !isCatalogComplete };
}

function formatVolumeKey({ year, part }) {
  return part ? `${year ?? ""}.${part}` : `${year ?? ""}`;
}

function formatVolumeLabel({ year, part, pages: pageCount }) {
  const partSuffix = part ? `, part ${part + 1}` : "";
  return `${year ?? "Undated"}${partSuffix} (${formatCount(pageCount, "page")})`;
}
