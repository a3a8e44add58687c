// "Try a text", on the page of figures.

let latestTry = 0;

async function decideText(text, group) {
  const decision = await post("review/try", { text, group });
  const cost = decision.asked ? "The backend was called." : "The backend was not called.";
  const shots = decision.shots.length ? ` Its ${counted(decision.shots.length, "shot")} follow.` : "";
  const status = `${decision.label === null ? undecided() : `Decided ${quotedCell(decision.label)}`}. ${cost}${shots}`;
  return { status, shots: decision.shots, account: element("div", "card", ...accountParts(decision)) };
}

async function chooseShots(text, group) {
  const bytes = [...new TextEncoder().encode(group)];
  const headers = { "X-Fairshot-Group": bytes.map((byte) => `%${byte.toString(16).padStart(2, "0")}`).join("") };
  const request = {
    model: pageData().task,
    messages: [{ role: "user", content: text }],
    fairshot: { explain: true, leave_out: false },
  };
  const { shots, strategy } = await post("v1/chat/completions", request, { headers });
  return { shots, status: `${counted(shots.length, "shot")} by the strategy ${strategy}, in the order of the prompt.` };
}

async function tryText(event) {
  const thisTry = ++latestTry;
  const deciding = event.submitter?.value !== "shots";
  byId("try-status").textContent = deciding ? "Deciding…" : "Choosing shots…";
  byId("tried").replaceChildren();
  byId("shots").replaceChildren();
  const result = await (deciding ? decideText : chooseShots)(byId("text").value, byId("group").value).catch(
    (error) => ({ status: error.message, shots: [] }),
  );
  if (thisTry !== latestTry) return;
  byId("try-status").textContent = result.status;
  byId("tried").replaceChildren(result.account ?? "");
  byId("shots").replaceChildren(...result.shots.map(shotItem));
}
