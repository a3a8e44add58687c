// Signing in and out, and starting whichever page this is.

const REFUSALS = { 401: "That key was not accepted.", 403: "That is not an admin key." };

// Unlike fetch, XMLHttpRequest can parse a page without any string being treated as markup here.
function fetchPage() {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", location.href);
    request.responseType = "document";
    for (const header of Object.entries(authorization())) request.setRequestHeader(...header);
    request.onloadend = () => resolve(request);
    request.send();
  });
}

function forgetKey() {
  key = null;
  storage((session) => session.removeItem(KEY));
}

async function signIn() {
  const form = byId("sign-in");
  const status = byId("sign-in-status");
  form.hidden = true;
  status.textContent = "Loading…";
  const reply = await fetchPage().catch(() => null);
  const refusal = REFUSALS[reply?.status];
  if (!refusal && reply?.response?.querySelector(".brand")) {
    storage((session) => session.setItem(KEY, key));
    document.title = reply.response.title;
    document.body.replaceWith(reply.response.body);
    byId("sign-out").hidden = false;
    document.querySelector("h1").focus();
    byId(location.hash.slice(1) || "top")?.scrollIntoView();
    return startPage();
  }
  if (refusal) forgetKey();
  status.textContent = refusal ?? `${NO_ANSWER} Try again.`;
  form.hidden = false;
  byId("key").select();
}

function startPage() {
  const { view } = pageData();
  if (view === "figures") byId("try").onsubmit = tryText;
  else if (view === "decisions") new DecisionsPage();
  else if (view) new QueuePage(view);
  byId("sign-out").onclick = () => {
    storage((session) => session.removeItem(KEY)); // The page keeps it to give back its item.
    location.reload();
  };
}

document.addEventListener("submit", (event) => event.preventDefault());

if (byId("sign-in")) {
  byId("sign-in").onsubmit = () => {
    key = byId("key").value.trim();
    signIn();
  };
  if (key) signIn();
} else {
  forgetKey(); // The keys are off, or a gateway supplies one.
  startPage();
}
