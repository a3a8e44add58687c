// Choosing a label: by a number key where there are few, and by typing where there are many.

const NUMBER_KEYS = 9;
const folded = (text) =>
  text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replace(/[\s_/.-]+/g, " ");

// Lower is better: the whole name, its start, the starts of its words, or anywhere in it.
function matchRank(label, typed) {
  const name = folded(label);
  const parts = typed.split(" ");
  if (!parts.every((part) => name.includes(part))) return null;
  if (name === typed) return 0;
  if (name.startsWith(typed)) return 1;
  return parts.every((part) => ` ${name}`.includes(` ${part}`)) ? 2 : 3;
}

class LabelPicker {
  constructor(onPick) {
    const { labels, groups } = JSON.parse(pageData().choices);
    this.labels = labels;
    this.onPick = onPick;
    this.many = labels.length > NUMBER_KEYS;
    // A digit must never be taken for another label than the one that it spells.
    this.ownKeys = labels.every((label) => /^\d$/.test(label));
    this.numbered = !labels.some((label) => (this.many ? /\d/ : /^\d/).test(label));
    this.filter = byId("filter");
    this.filter.oninput = () => this.draw();
    byId("filtering").hidden = !this.many;
    byId("picker").classList.toggle("many", this.many);
    this.addGroupFields(groups);
  }

  addGroupFields(groups) {
    const known = Object.keys(groups).length > 0;
    byId("give-groups").open = known;
    this.fields = Object.entries(known ? groups : { group: [] }).map(([attribute, names], at) => {
      const input = Object.assign(element("input", ""), { dir: "auto", autocomplete: "off", maxLength: 200 });
      const list = element("datalist", "", ...names.map((name) => new Option(name)));
      list.id = `groups-${at}`;
      input.setAttribute("list", list.id);
      const name = element("bdi", attribute === "group" ? "unseen" : "", attribute === "group" ? "Group" : attribute);
      const field = element("label", "", name, input);
      byId("group-fields").append(field, list);
      return { attribute, names, input, field };
    });
  }

  // `groups` are those that the request had. `chosen` is a label to mark as the present one.
  reset({ groups, suggestions = [], chosen = null }) {
    this.suggestions = suggestions.filter((label) => this.labels.includes(label));
    this.chosen = chosen;
    this.filter.value = "";
    for (const { attribute, input, field } of this.fields) {
      input.value = "";
      field.hidden = Object.hasOwn(groups, attribute);
    }
    byId("give-groups").hidden = this.fields.every(({ field }) => field.hidden);
    this.draw();
  }

  givenGroups() {
    const given = this.fields.filter(({ input }) => input.value.trim());
    return Object.fromEntries(given.map(({ attribute, input }) => [attribute, input.value]));
  }

  // The start of a known group is enough, if only one fits.
  completeGroup(typedIn) {
    const { names } = this.fields.find(({ input }) => input === typedIn);
    const typed = folded(typedIn.value).trim();
    const fitting = names.filter((name) => folded(name).startsWith(typed));
    if (typed && fitting.length === 1) typedIn.value = fitting[0];
  }

  // On a phone the keyboard would cover the text, so it opens only when the field is tapped.
  focus(instead) {
    const typing = this.many && !matchMedia("(pointer: coarse)").matches;
    if (document.activeElement !== this.filter) (typing ? this.filter : instead).focus({ preventScroll: true });
  }

  draw() {
    const typed = folded(this.filter.value).trim();
    this.shown = this.many ? [...new Set([...this.suggestions, ...this.labels])] : this.labels;
    if (typed) {
      const ranked = this.shown.map((label) => [matchRank(label, typed), label]);
      this.shown = ranked.filter(([rank]) => rank !== null).sort((a, b) => a[0] - b[0]).map((pair) => pair[1]);
    }
    const keyed = this.many && !typed ? this.suggestions.length : NUMBER_KEYS;
    const keyOf = (label, at) => (this.ownKeys ? label : this.numbered && at < keyed ? `${at + 1}` : null);
    this.keys = this.shown.map(keyOf);
    byId("labels").replaceChildren(...this.shown.map((label, at) => this.button(label, this.keys[at])));
    byId("labels").scrollTop = 0;
    this.activate(typed ? 0 : -1);
  }

  button(label, shortcut) {
    const hint = shortcut && Object.assign(element("kbd", "", shortcut), { ariaHidden: "true" });
    const made = element("button", "plain", hint, labelName(label));
    made.classList.toggle("suggested", this.many && this.suggestions.includes(label));
    if (label === this.chosen) made.ariaPressed = "true";
    return Object.assign(made, { type: "button", ariaLabel: label, ariaKeyShortcuts: shortcut, onclick: () => this.onPick(label) });
  }

  activate(at) {
    const list = byId("labels");
    this.active = Math.min(at, this.shown.length - 1);
    [...list.children].forEach((button, place) => button.classList.toggle("active", place === this.active));
    if (this.active > 0) list.children[this.active].scrollIntoView({ block: "nearest" });
    const found = this.shown.length ? `${counted(this.shown.length, "label")}.` : "No label has that in it.";
    const enter = this.active < 0 ? "" : ` Enter gives ${quoted(this.shown[this.active])}.`;
    byId("matches").textContent = found + enter;
  }

  // Whether the arrow keys and Ctrl+Z are needed for what is being typed.
  isTyping(event) {
    return event.target.matches("input") && (event.target !== this.filter || this.filter.value !== "");
  }

  onKey(event, home) {
    // A held key presses no button a second time.
    if (event.repeat && /^(Enter|\d)$/.test(event.key)) return event.preventDefault();
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const inFilter = event.target === this.filter;
    if (event.target.matches("input") && !inFilter) {
      if (event.key !== "Enter") return;
      this.completeGroup(event.target);
      return this.focus(home);
    }
    const label = this.shown[this.keys.indexOf(event.key)];
    if (label !== undefined) this.onPick(label);
    else if (inFilter && event.key === "Enter" && this.active >= 0) this.onPick(this.shown[this.active]);
    else if (inFilter && event.key === "ArrowDown") this.activate(this.active + 1);
    else if (inFilter && event.key === "ArrowUp") this.activate(Math.max(this.active - 1, 0));
    else if (inFilter && event.key === "Escape" && this.filter.value) {
      this.filter.value = "";
      this.draw();
    } else {
      if (this.many && /^[\p{L}\p{N}]$/u.test(event.key)) this.filter.focus();
      return;
    }
    event.preventDefault();
  }
}
