// Choosing a label: by a number key where there are few, and by typing where there are many.
// On a multi-label task that only ticks it, and Enter gives all that are ticked.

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
  constructor(onPick, mayTick) {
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
    this.several = isMultiLabel();
    this.mayTick = mayTick;
    this.noneKey = (this.numbered || this.ownKeys) && !labels.includes("0") ? "0" : null;
    byId("picker").classList.toggle("several", this.several);
    byId("confirming").hidden = !this.several;
    byId("no-label").ariaKeyShortcuts = this.noneKey;
    byId("no-label").firstChild.hidden = !this.noneKey;
    byId("no-label").onclick = (event) => event.detail < 2 && this.tick(null);
    byId("confirm").onclick = () => this.confirm();
  }

  choose(label) {
    if (this.several) this.tick(label);
    else this.onPick(label);
  }

  // Ticks or unticks a label, or with null "None applies". Having no tick is no answer.
  tick(label) {
    if (!this.mayTick()) return;
    const ticked = labelsIn(this.chosen ?? "");
    if (label === null) this.chosen = this.chosen === "" ? null : "";
    else this.chosen = this.labels.filter((each) => ticked.includes(each) !== (each === label)).join(";") || null;
    if (!this.filter.value) return this.showChosen();
    this.filter.value = "";
    this.draw();
    this.focus(byId("confirm"));
  }

  confirm() {
    if (this.chosen !== null) this.onPick(this.chosen);
  }

  showChosen() {
    const ticked = this.chosen === null ? [] : labelsIn(this.chosen);
    this.shown.forEach((label, at) => {
      byId("labels").children[at].ariaPressed = ticked.includes(label) ? "true" : this.several ? "false" : null;
    });
    byId("no-label").ariaPressed = String(this.chosen === "");
    byId("confirm").ariaDisabled = String(this.chosen === null);
    byId("ticked").textContent = this.chosen === null ? "Tick all that apply, then save" : `Save ${quotedCell(this.chosen)}`;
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
    const known = labelsIn(chosen ?? "").every((label) => this.labels.includes(label));
    this.chosen = known ? chosen : null;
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
    this.showChosen();
    this.activate(typed ? 0 : -1);
  }

  button(label, shortcut) {
    const hint = shortcut && Object.assign(element("kbd", "", shortcut), { ariaHidden: "true" });
    const made = element("button", "plain", hint, labelName(label));
    made.classList.toggle("suggested", this.many && this.suggestions.includes(label));
    // The second half of a double tap would take the tick away again.
    const onclick = (event) => !(this.several && event.detail > 1) && this.choose(label);
    return Object.assign(made, { type: "button", ariaLabel: label, ariaKeyShortcuts: shortcut, onclick });
  }

  activate(at) {
    const list = byId("labels");
    this.active = Math.min(at, this.shown.length - 1);
    [...list.children].forEach((button, place) => button.classList.toggle("active", place === this.active));
    if (this.active > 0) list.children[this.active].scrollIntoView({ block: "nearest" });
    const found = this.shown.length ? `${counted(this.shown.length, "label")}.` : "No label has that in it.";
    const enter = this.active < 0 ? "" : ` Enter ${this.several ? "ticks" : "gives"} ${quoted(this.shown[this.active])}.`;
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
    // Other buttons, and links, keep their own Enter. Letters that fit no label are no answer.
    const saves = !this.filter.value && (event.target.closest("#picker") || !event.target.closest("button, a, summary"));
    if (label !== undefined) this.choose(label);
    else if (this.several && event.key === this.noneKey) this.tick(null);
    else if (inFilter && event.key === "Enter" && this.active >= 0) {
      this.choose(this.shown[this.active]);
      if (this.several) this.activate(-1);
    } else if (this.several && event.key === "Enter" && saves) this.confirm();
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
