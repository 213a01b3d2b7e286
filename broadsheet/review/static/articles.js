// Renders an article and maps keys to its labelling actions.

import { $, formatDate } from "./dom.js";
import { saveAndAdvance } from "./saving.js";
import { getModelNames } from "./state.js";

const LINE_SCROLL_PIXELS = 60;

export class ArticleEditor {
  task = "local";
  itemNoun = "article";
  groupNoun = "languages";
  hasMixedQueue = false;

  formatHeading(article) {
    return article.publisher ?? "Unknown publisher";
  }

  formatListRow(item) {
    return [item.name ?? "(No title)", [item.title, item.group].filter(Boolean).join(" · ")];
  }

  formatBadge(article) {
    return ["Not local", "Local"][article.label];
  }

  show(article) {
    const textsById = {
      byline: [article.publisher, article.day && formatDate(article.day), article.language].filter(Boolean).join(" · "),
      headline: article.title,
      snippet: article.snippet,
      body: article.body,
      truncation: article.is_truncated ? "The rest of this article is too long to display." : "",
      url: article.url,
      scores: this.formatScores(article),
    };
    for (const [id, text] of Object.entries(textsById)) $(`#${id}`).textContent = text;
    $("article").scrollTop = 0;
  }

  formatScores(article) {
    if (!article.scores.length) return "";
    const modelNames = getModelNames();
    const scores = article.scores.map((score, index) => `${modelNames[index]}: ${score?.toFixed(3) ?? "not scored"}`);
    const text = `Probability of local news. ${scores.join(", ")}`;
    if (article.raw_label == null) return text;
    return `${text}. Its weak label is ${article.raw_label ? "local" : "not local"}`;
  }

  // Returns the function that `key` runs, or undefined.
  getKeyAction(key) {
    const article = $("article");
    const pageHeight = article.clientHeight - LINE_SCROLL_PIXELS;
    return {
      l: () => saveAndAdvance(1),
      n: () => saveAndAdvance(0),
      ArrowDown: () => article.scrollBy(0, LINE_SCROLL_PIXELS),
      ArrowUp: () => article.scrollBy(0, -LINE_SCROLL_PIXELS),
      PageDown: () => article.scrollBy(0, pageHeight),
      PageUp: () => article.scrollBy(0, -pageHeight),
    }[key];
  }
}
