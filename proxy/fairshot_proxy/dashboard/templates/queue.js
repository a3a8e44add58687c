// Working through a queue, one item at a time. Nothing moves on until its label is stored.

const SETTLE_MS = 450; // No one has read a text by then, so a press is left over from the last one.
const RENEW_MS = 30_000;
const IDLE_MS = 600_000;

class QueuePage {
  reviewer = newToken();
  item = null;
  done = [];
  revisiting = false;
  work = Promise.resolve();
  waiting = 0;
  lastPress = performance.now();
  lastUndo = -Infinity;

  constructor(queue) {
    this.queue = queue;
    this.picker = new LabelPicker((label) => this.answer(label), () => this.takesPress());
    byId("skip").onclick = () => this.answer(null);
    // The page may have moved under the second half of a double tap.
    byId("undo").onclick = () => performance.now() - this.shownAt >= SETTLE_MS && this.undo();
    byId("look-again").onclick = () => this.inTurn(() => this.advance());
    byId("revisit").onclick = () => {
      if (this.unsaved) return;
      this.revisiting = !this.revisiting;
      this.inTurn(() => this.advance());
    };
    document.addEventListener("pointerdown", () => this.notePress(), true);
    document.addEventListener("keydown", (event) => this.onKey(event));
    document.addEventListener("visibilitychange", () => this.renew());
    setInterval(() => performance.now() - this.lastPress < IDLE_MS && this.renew(), RENEW_MS);
    addEventListener("pagehide", () => {
      post("review/release", { reviewer: this.reviewer }, { keepalive: true }).catch(() => {});
    });
    this.inTurn(() => this.advance());
  }

  // One call at a time, so that none overtakes another.
  inTurn(step) {
    this.waiting += 1;
    this.work = this.work.then(step).finally(() => (this.waiting -= 1));
  }

  onKey(event) {
    if (!event.repeat) this.notePress();
    const bare = !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey);
    const undoing = isUndoKey(event) || (bare && event.key === "ArrowLeft");
    if ((undoing || (bare && event.key === "ArrowRight")) && !this.picker.isTyping(event)) {
      event.preventDefault();
      if (!event.repeat) undoing ? this.undo() : this.answer(null);
    } else if (this.item) {
      this.picker.onKey(event, byId("item"));
    }
  }

  notePress() {
    this.lastPress = performance.now();
    this.pressedEarly = !this.ready; // A button that is held down is clicked only when it is let go.
  }

  setReady(ready) {
    clearTimeout(this.settling);
    this.ready = ready;
    byId("picker").ariaBusy = String(!ready);
    byId("skip").ariaDisabled = String(!ready);
  }

  settle() {
    this.setReady(false);
    this.settling = setTimeout(() => this.setReady(Boolean(this.item)), SETTLE_MS);
  }

  // Pressing on and on only keeps the item from taking a press.
  takesPress() {
    const early = this.pressedEarly || !this.ready;
    this.pressedEarly = false;
    if (this.item && !this.saving && !this.ready) this.settle();
    return !early;
  }

  // Stores a label or a cell of them, or with null a skip.
  answer(label) {
    if (!this.takesPress()) return;
    const { id } = this.item;
    const edit = { queue: this.queue, id, key: this.editKey };
    const body = label === null ? edit : { ...edit, label: labelsIn(label), group: this.picker.givenGroups() };
    const what = label === null ? "the skip" : quotedCell(label);
    this.setReady(false);
    this.setUnsaved(true);
    this.saving = true;
    this.inTurn(async () => {
      try {
        await post(label === null ? "review/skip" : "review/label", body);
        this.done.push({ key: edit.key, what, revisiting: this.revisiting });
        showProblem(null);
        this.say(label === null ? "Skipped." : `Saved ${what}.`);
      } catch (error) {
        const gone = error.status === 404 || error.status === 409;
        this.say("Not saved.");
        showProblem(`Not saved: ${what}. ${error.message}`, gone ? null : () => this.answer(label));
        if (!gone) {
          this.saving = false;
          return this.setReady(true);
        }
      }
      this.setUnsaved(false);
      this.item = null;
      await this.advance();
      this.saving = false;
    });
  }

  undo() {
    if (performance.now() - this.lastUndo < SETTLE_MS) return;
    this.lastUndo = performance.now();
    this.inTurn(async () => {
      // A save that seemed to fail may have been stored all the same.
      const failed = { key: this.editKey, what: "the last try", revisiting: this.revisiting };
      const last = this.unsaved ? failed : this.done.at(-1);
      if (!last) return;
      this.setReady(false);
      try {
        await post("review/undo", { key: last.key, reviewer: this.reviewer });
        showProblem(null);
        this.say(`Took back ${last.what}.`);
        this.revisiting = last.revisiting;
      } catch (error) {
        showProblem(`Not undone. ${error.message}`, error.status === 409 ? null : () => this.undo());
        if (error.status !== 409) return this.settle();
      }
      if (last !== failed) this.done.pop();
      this.setUnsaved(false);
      this.item = null;
      await this.advance();
    });
  }

  renew() {
    if (document.hidden || !this.item || this.waiting || this.unsaved) return;
    this.inTurn(async () => {
      const next = await this.next().catch(() => null);
      if (!next || next.item?.id === this.item?.id || this.unsaved) return;
      this.say("That text has gone to another reviewer, or left the queue.");
      this.show(next);
    });
  }

  next() {
    return post("review/next", { queue: this.queue, reviewer: this.reviewer, skipped: this.revisiting });
  }

  async advance() {
    this.setReady(false);
    try {
      let next = await this.next();
      if (!next.item && this.revisiting) {
        this.revisiting = false;
        next = await this.next();
      }
      if (this.loadFailed) showProblem(null);
      if (byId("saved").textContent === "Loading…") this.say("");
      this.loadFailed = false;
      this.show(next);
    } catch (error) {
      this.item = null;
      this.loadFailed = true;
      byId("desk").hidden = true;
      showProblem(`The next text could not be loaded. ${error.message}`, () => this.inTurn(() => this.advance()));
    }
    byId("undo").ariaDisabled = String(!this.done.length);
  }

  show({ item, labelled, skipped }) {
    this.item = item;
    this.editKey = newToken();
    this.shownAt = performance.now();
    byId("desk").hidden = !item;
    byId("empty").hidden = Boolean(item);
    const total = this.queue === "measure" ? "in the sample" : "taught";
    const bias = skipped && this.queue === "measure" ? " Skipping hard texts makes the figures look too good." : "";
    byId("progress").textContent = `${counted(labelled, "text")} ${total}, ${skipped} skipped.${bias}`;
    byId("revisit").hidden = !skipped;
    byId("revisit").textContent = this.revisiting ? "Back to new texts" : "Go through the skipped ones";
    this.settle();
    if (!item) return byId("empty").querySelector("h2").focus();
    byId("item").replaceChildren(...textParts(item.text));
    byId("item").scrollTop = 0;
    byId("why").hidden = !item.reasons;
    byId("why").replaceChildren(...dotted(item.reasons ? [...groupNames(item.groups), item.reasons.join(" ")] : []));
    this.picker.reset(item);
    this.picker.focus(byId("item"));
    // On a phone the headings would leave no room for the labels.
    const block = matchMedia("(max-width: 44rem)").matches && this.done.length ? "start" : "nearest";
    if (byId("problem").hidden) byId("desk").scrollIntoView({ block });
  }

  say(message) {
    byId("saved").textContent = message;
  }

  setUnsaved(unsaved) {
    this.unsaved = unsaved;
    setUnsaved(unsaved);
  }
}
