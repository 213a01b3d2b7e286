// The contact sheet: a thumbnail of each page of the displayed page's issue, with its advertisements.

import { enqueue } from "./actions.js";
import { fetchJson, getItemKey } from "./api.js";
import { $, createElement, createRectangleElement, formatCount } from "./dom.js";
import { openInBrowseView } from "./navigation.js";
import { state } from "./state.js";
import { buildScanUrl } from "./viewer.js";

const THUMBNAIL_SIDE_PIXELS = 500;

export async function openContactSheet() {
  const { model, threshold } = state.route;
  state.contactSheet = await fetchJson("ads/issue", { ...getItemKey(state.item), model, threshold });
  $("#contact-sheet").replaceChildren(...state.contactSheet.map(createPageButton));
  $("#tooltip").hidden = true;
}

export function closeContactSheet() {
  state.contactSheet = null;
}

function createPageButton(page) {
  const thumbnail = createElement("div", { className: "thumbnail" });
  const className = page.state ? "area" : "proposed";
  thumbnail.append(
    createElement("img", { loading: "lazy", alt: "", src: buildScanUrl(page, THUMBNAIL_SIDE_PIXELS) }),
    ...(page.ads ?? []).map((area) => createRectangleElement(area, { className })),
  );
  const isCurrent = page.id === state.item.id;
  const button = createElement("button", { title: page.id, ariaCurrent: isCurrent });
  button.append(thumbnail, `Page ${page.name ?? "?"}`, createElement("small", { textContent: formatStatus(page) }));
  button.onclick = () => enqueue(isCurrent ? closeContactSheet : () => openInBrowseView(page));
  return button;
}

function formatStatus(page) {
  if (page.state) return state.editor.formatBadge({ state: page.state, label: page });
  return page.ads ? `${formatCount(page.ads.length, "ad")} proposed` : "Not labelled";
}
