// What every page uses: calling the proxy, and putting people's text on the page as text.

// The key stays in this tab's session storage, and leaves it only as a bearer header.
const KEY = "fairshot-key";
const NO_ANSWER = "Fairshot did not answer.";
const TIMEOUT_MS = 60_000;
const byId = (id) => document.getElementById(id);
const pageData = () => document.querySelector("main").dataset;
const storage = (use) => {
  try {
    return use(sessionStorage);
  } catch {
    return null; // Storage is blocked, so the key lasts until the next page.
  }
};
let key = storage((session) => session.getItem(KEY));

function authorization() {
  // A header takes bytes, one to a character.
  const bytes = key && String.fromCharCode(...new TextEncoder().encode(key));
  return key ? { Authorization: `Bearer ${bytes}` } : {};
}

// Posts to one of the task's routes. What it throws has a message to show, and any HTTP status.
async function post(route, json, { headers, ...options } = {}) {
  // The proxy may be mounted under a prefix.
  const root = location.origin + location.pathname.replace(/\/+dashboard\/*$/, "");
  const reply = await fetch(`${root}/tasks/${encodeURIComponent(pageData().task)}/${route}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...authorization(), ...headers },
    body: JSON.stringify(json),
    signal: AbortSignal.timeout(TIMEOUT_MS),
    ...options,
  }).catch(() => null);
  const body = await reply?.json().catch(() => null);
  if (reply?.ok && body) return body;
  throw Object.assign(new Error(body?.error?.message ?? NO_ANSWER), { status: reply?.status });
}

const newToken = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
// Isolated, so that a right-to-left name turns nothing round.
const quoted = (name) => `“\u2068${name}\u2069”`;

// On a multi-label task, a text's labels come as one cell. "" is none, and null is no decision.
const isMultiLabel = () => "multiLabel" in pageData();
const labelsIn = (cell) => (isMultiLabel() ? cell.split(";").filter(Boolean) : [cell]);
const cellName = (cell) => labelsIn(cell).join(", ") || "None applies";
const quotedCell = (cell) => (cell ? labelsIn(cell).map(quoted).join(", ") : quoted("none applies"));
const undecided = () => (isMultiLabel() ? "Not decided" : "No label");

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

const ADDRESS = /((?:https?:\/\/|www\.)[!-~]+|[\w.+-]{0,64}@\w(?:[\w.-]*\w)?)/;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

// The browser would go by the first letter, which may be that of "@user", "RT" or a link.
function direction(text) {
  const prose = text.slice(0, 2000).split(ADDRESS).filter((_, at) => at % 2 === 0);
  const words = prose.join(" ").replace(/^\s*RT\b/, "").match(/[\p{L}\p{M}]+/gu) ?? [];
  const turned = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  return turned && 2 * turned >= words.length ? "rtl" : "ltr";
}

// One element for each run of lines that go the same way.
function textParts(text) {
  if (!RIGHT_TO_LEFT.test(text)) return [text];
  const runs = [];
  for (const line of text.split(/(?<=\n)/)) {
    const dir = line.trim() ? direction(line) : runs.at(-1)?.dir;
    if (runs.length && runs.at(-1).dir === dir) runs.at(-1).text += line;
    else runs.push({ dir, text: line });
  }
  return runs.map((run) => {
    const made = Object.assign(element("span", "lines"), { dir: run.dir ?? "ltr" });
    run.text.split(ADDRESS).forEach((part, at) => {
      made.append(at % 2 ? Object.assign(element("bdi", "", part), { dir: "ltr" }) : part);
    });
    return made;
  });
}

// A long label breaks after its slashes and underscores, rather than within a word.
const labelName = (label) =>
  element("bdi", "", ...label.split(/(?<=[/_])/).flatMap((part) => [part, element("wbr", "")]));

const textBlock = (text) => element("div", "text", ...textParts(text));

const groupNames = (groups) =>
  Object.entries(groups).map(([name, group]) => (name === "group" ? group : `${name}: ${group}`));

const dotted = (parts) =>
  parts.filter(Boolean).flatMap((part, at) => [at ? " · " : "", element("bdi", "", part)]);

function shotItem(shot) {
  if (!shot) return element("li", "note", "This shot is no longer in the pool or its history.");
  const about = element("span", "note", ...dotted([`id ${shot.id}`, ...groupNames(shot.groups)]));
  const text = element("p", "text", ...textParts(shot.text));
  return element("li", "", element("b", "", element("bdi", "", cellName(shot.label))), " ", about, text);
}

const SOURCES = { backend: "the backend", combined: "the rule", pool: "the pool model" };
const STATUSES = { unsure: "unsure", unparsed: "unreadable answer", filtered: "filtered", failed: "failed call" };

// The label, its confidence and source, and any status but "ok".
function verdictParts(decision) {
  const confidence = decision.confidence !== null && `${percent(decision.confidence)} sure`;
  const source = decision.label !== null && `by ${SOURCES[decision.source]}`;
  return [
    element("b", "", element("bdi", "", decision.label === null ? undecided() : cellName(decision.label))),
    element("span", "note", ...dotted([confidence, source])),
    STATUSES[decision.status] && element("span", "tag warm", STATUSES[decision.status]),
  ];
}

// What was decided and why, with the likeliest labels and the backend's words.
function accountParts(decision) {
  const scores = decision.scores.map(([label, score]) => {
    const meter = Object.assign(element("meter", ""), { value: score, ariaHidden: "true" });
    return element("li", "", labelName(label), meter, element("span", "note", percent(score)));
  });
  return [
    element("p", "outcome", ...verdictParts(decision)),
    element("p", "", decision.reasons.join(" ")),
    scores.length && element("h3", "", isMultiLabel() ? "Each label’s chance of applying" : "The likeliest labels"),
    scores.length && element("ol", "scores", ...scores),
    decision.answer && element("h3", "", "The backend’s words"),
    decision.answer && element("blockquote", "", textBlock(decision.answer)),
  ].filter(Boolean);
}

// Shows what went wrong, with a button to try again if there is a `retry`.
function showProblem(message, retry) {
  byId("problem").hidden = !message;
  byId("problem-text").textContent = message ?? "";
  byId("retry").hidden = !retry;
  byId("retry").onclick = retry;
  if (message) byId("problem").scrollIntoView({ block: "nearest" });
}

// While a label is not known to be stored, the browser asks before it leaves the page.
function setUnsaved(unsaved) {
  window.onbeforeunload = unsaved ? (event) => event.preventDefault() : null;
}

const isUndoKey = (event) => (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key === "z";
