// Browsing and searching the decisions, opening one, and correcting it.

const GOLD_FROM = { measure: "from the random sample", teach: "from teaching", volunteered: "volunteered" };
const ENOUGH_ROWS = 20;

const moment = (time) => {
  const style = { day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit", timeZone: "UTC" };
  return new Date(1000 * time).toLocaleString("en-GB", style);
};

function goldTag({ gold, label }) {
  if (gold === null) return null;
  if (gold === label) return element("span", "tag", "✓ right");
  if (!isMultiLabel() || label === null) return element("span", "tag wrong", "✕ should be ", element("bdi", "", cellName(gold)));
  const only = (cell, other) => labelsIn(cell).filter((name) => !labelsIn(other).includes(name)).join(", ");
  const mistakes = [["missed", only(gold, label)], ["falsely flagged", only(label, gold)]].filter(([, names]) => names);
  const parts = mistakes.flatMap(([kind, names], at) => [`${at ? ";" : "✕"} ${kind} `, element("bdi", "", names)]);
  return element("span", "tag wrong", ...parts);
}

class DecisionsPage {
  reviewer = newToken();
  searches = 0;
  edits = new Map(); // By decision, the keys of the corrections that can be undone.

  constructor() {
    this.picker = new LabelPicker((label) => this.correct(label), () => !this.busy && this.isSettled());
    const form = byId("search");
    const dialog = byId("decision");
    form.onsubmit = () => this.search();
    byId("filters").onchange = () => form.reportValidity() && this.search();
    form.onreset = () => setTimeout(() => this.search());
    byId("filters").open = matchMedia("(min-width: 44rem)").matches;
    byId("more").onclick = () => this.loadMore(true);
    byId("decisions").onkeydown = (event) => this.moveInList(event);
    byId("undo").onclick = (event) => event.detail < 2 && this.undo();
    byId("close").onclick = () => this.mayClose() && dialog.close();
    dialog.oncancel = () => this.mayClose();
    dialog.onclose = () => this.opener.focus();
    dialog.onkeydown = (event) => {
      if (!isUndoKey(event) || this.picker.isTyping(event)) return this.picker.onKey(event, byId("opened"));
      event.preventDefault();
      if (!event.repeat) this.undo();
    };
    this.search();
  }

  wanted() {
    const given = [...new FormData(byId("search"))].filter(([, value]) => value !== "");
    const filters = given.filter(([name]) => name !== "words").length;
    byId("filters-on").textContent = filters ? `(${filters} on)` : "";
    const wanted = Object.fromEntries(given);
    if (wanted.group) [wanted.attribute, wanted.group] = JSON.parse(wanted.group);
    for (const [name, value] of given) {
      if (name.startsWith("confidence")) wanted[name] = value / 100;
      if (name === "since" || name === "until") wanted[name] = Date.parse(`${value}Z`) / 1000;
    }
    return wanted;
  }

  search() {
    this.query = this.wanted();
    this.after = null;
    byId("decisions").replaceChildren();
    this.loadMore(false);
  }

  // The proxy reads only so much of a long ledger in one call, so this asks until it has enough.
  async loadMore(moveFocus) {
    const thisSearch = ++this.searches;
    const list = byId("decisions");
    const before = list.children.length;
    byId("more").hidden = true;
    byId("found").textContent = "Searching…";
    try {
      do {
        const page = await post("review/search", { ...this.query, after: this.after });
        if (thisSearch !== this.searches) return;
        list.append(...page.decisions.map((row) => element("li", "", this.rowButton(row))));
        this.after = page.after;
        if (this.after) byId("found").textContent = `Searching… back to ${moment(this.after[0])} so far.`;
      } while (this.after && list.children.length < before + ENOUGH_ROWS);
      const found = counted(list.children.length, "decision");
      const some = this.after ? `The latest ${found}.` : `${found}, newest first.`;
      byId("found").textContent = list.children.length ? `${some} Times are in UTC.` : "No decision fits.";
    } catch (error) {
      if (thisSearch !== this.searches) return;
      byId("found").textContent = `The search failed. ${error.message}`;
    }
    byId("more").hidden = !this.after;
    if (moveFocus) (list.children[before] ?? list.lastChild)?.firstChild.focus();
  }

  rowButton(row) {
    const button = Object.assign(element("button", "plain"), { type: "button" });
    button.onclick = () => this.open(row.id, button);
    button.append(row.text === null ? element("span", "note", "The text was not stored.") : textBlock(row.text));
    button.append(this.rowFacts(row));
    return button;
  }

  rowFacts(row) {
    const about = dotted([...groupNames(row.groups), row.reference, moment(row.time)]);
    return element("span", "outcome", ...verdictParts(row), goldTag(row), element("span", "note last", ...about));
  }

  moveInList(event) {
    const item = event.target.closest("li");
    const next = { ArrowDown: item.nextSibling, ArrowUp: item.previousSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    next.firstChild.focus();
  }

  async open(id, button) {
    this.opener = button;
    try {
      const decision = await post("review/decision", { id });
      if (this.opener !== button) return;
      this.editKey = newToken();
      this.openedAt = performance.now();
      showProblem(null);
      this.show(decision);
      byId("decision").showModal();
      byId("decision").scrollTop = 0;
      this.picker.focus(byId("opened"));
    } catch (error) {
      byId("found").textContent = `It could not be opened. ${error.message}`;
      byId("found").scrollIntoView({ block: "nearest" });
    }
  }

  show(decision) {
    const text = decision.text === null ? element("p", "note", "The text was not stored.") : textBlock(decision.text);
    Object.assign(text, { id: "opened", tabIndex: 0, role: "region", ariaLabel: "Text" }).classList.add("item");
    byId("account").replaceChildren(text, ...accountParts(decision));
    const facts = {
      Time: `${moment(decision.time)} UTC`,
      Groups: groupNames(decision.groups).join(", "),
      Reference: decision.reference,
      "Set-up": decision.setup_name,
      Id: decision.id,
    };
    const known = Object.entries(facts).filter(([, value]) => value);
    const terms = known.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", element("bdi", "", value))]);
    const shots = element("ol", "shots", ...decision.shots.map(shotItem));
    const title = element("h3", "", `${counted(decision.shots.length, "shot")}, in the order of the prompt`);
    byId("background").replaceChildren(element("dl", "facts", ...terms), ...(decision.shots.length ? [title, shots] : []));
    this.showGold(decision, "");
  }

  showGold(decision, news) {
    this.decision = decision;
    const { gold, gold_from: from, request_groups: groups, suggestions } = decision;
    byId("gold").textContent = news + (gold === null ? "None yet." : `${quotedCell(gold)}, ${GOLD_FROM[from]}.`);
    byId("undo").ariaDisabled = String(!this.edits.get(decision.id)?.length);
    this.picker.reset({ groups, suggestions, chosen: gold });
    this.opener.lastChild.replaceWith(this.rowFacts(decision));
  }

  // The second tap of a double one on the list would land on whichever label is there now.
  isSettled() {
    return performance.now() - this.openedAt >= SETTLE_MS;
  }

  correct(label) {
    if (!this.isSettled()) return;
    const { id, gold } = this.decision;
    const group = this.picker.givenGroups();
    if (label === gold && !Object.keys(group).length && !this.unsaved) return;
    const send = async () => {
      await post("review/label", { id, label: labelsIn(label), group, key: this.editKey });
      this.edits.set(id, [...(this.edits.get(id) ?? []), this.editKey]);
    };
    this.change(send, "Saved. ", `Not saved: ${quotedCell(label)}.`);
  }

  undo() {
    const keys = this.edits.get(this.decision.id) ?? [];
    const last = this.unsaved ? this.editKey : keys.at(-1);
    const send = async () => {
      await post("review/undo", { key: last, reviewer: this.reviewer });
      if (last === keys.at(-1)) keys.pop();
    };
    if (last) this.change(send, "Taken back. ", "Not undone.");
  }

  async change(send, success, failure) {
    if (this.busy) return;
    this.busy = true;
    setUnsaved((this.unsaved = true));
    try {
      await send();
    } catch (error) {
      this.busy = false;
      return showProblem(`${failure} ${error.message}`, () => this.change(send, success, failure));
    }
    setUnsaved((this.unsaved = false));
    this.editKey = newToken();
    showProblem(null);
    try {
      this.showGold(await post("review/decision", { id: this.decision.id }), success);
      this.picker.focus(byId("opened"));
    } catch {
      byId("gold").textContent = `${success}Open it again to see it.`;
    }
    this.openedAt = performance.now(); // A filtered list of labels has just filled up again.
    this.busy = false;
  }

  mayClose() {
    if (this.busy || (this.unsaved && !confirm("The last change was not saved. Close anyway?"))) return false;
    setUnsaved((this.unsaved = false));
    return true;
  }
}
