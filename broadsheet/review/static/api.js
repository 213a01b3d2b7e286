// The client of the review server's HTTP API.

// Returns the relative URL of an endpoint. An array in `query` repeats its parameter, and empty values are omitted.
export function buildApiUrl(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const nonEmptyPairs = pairs.filter(([, value]) => value != null && value !== "");
  return `api/${path}?${new URLSearchParams(nonEmptyPairs)}`;
}

// Returns the parsed response. If the server answers with an error, the thrown Error has the HTTP `status`.
export async function fetchJson(path, query, method = "GET", body = undefined) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  // fetch rejects a relative URL if the document's URL contains credentials.
  const url = new URL(buildApiUrl(path, query), location.origin + location.pathname);
  const response = await fetch(url, options).catch(() => {
    throw new Error("the server does not respond");
  });
  const content = await response.json().catch(() => ({}));
  if (!response.ok) {
    throw Object.assign(new Error(content.detail ?? response.statusText), { status: response.status });
  }
  return content;
}

// Returns the query parameters that identify a page or an article.
export function getItemKey(item) {
  return { shard: item.shard, id: item.id };
}
