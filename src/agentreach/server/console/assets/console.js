// Pages work without this script. It keeps them live, and makes them safer and quicker to use.

const byId = (id) => document.getElementById(id);
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

const zone = encodeURIComponent(Intl.DateTimeFormat().resolvedOptions().timeZone);
document.cookie = `reach_zone=${zone}; path=${document.body.dataset.root}; max-age=31536000; samesite=lax`;

// A sign-in link has its code in the fragment, which reaches no log.
const code = new URLSearchParams(location.hash.slice(1)).get("code");
if (code) {
  history.replaceState(null, "", location.pathname + location.search);
  if (byId("code")) {
    byId("code").value = code;
    byId("code").form.submit();
  }
}

// The second half of a double click may land on the next page, and on another approval.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target.hasAttribute("aria-busy")) event.preventDefault();
  event.target.setAttribute("aria-busy", "true");
  setTimeout(() => event.target.removeAttribute("aria-busy"), 5000);
});

addEventListener("keydown", (event) => {
  const field = event.target.closest("input, select, textarea");
  if (event.isComposing) return;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && field) {
    field.form.requestSubmit();
  } else if (event.key === "/" && !field && document.querySelector("[data-shortcut]")) {
    event.preventDefault();
    document.querySelector("[data-shortcut]").focus();
  }
});

// Files that the server would refuse are not sent, so what was typed stays.
addEventListener("change", ({ target }) => {
  if (!target.dataset.limits) return;
  const bytes = [...target.files].reduce((sum, file) => sum + file.size, 0);
  const fits = target.files.length <= Number(target.dataset.mostFiles) && bytes <= Number(target.dataset.mostBytes);
  target.setCustomValidity(fits ? "" : target.dataset.limits);
  target.reportValidity();
});

// A conversation opens at the turn that its address names, unless something was refused.
if (!document.querySelector("[role=alert], main > .warn[role=status]")) document.querySelector("[data-shown]")?.scrollIntoView();

// Cards that are on the page stay where they are, so the inbox only offers to load the new ones.
function showWaiting(number) {
  const badge = byId("waiting");
  if (number > Number(badge.dataset.number) && byId("arrived")) byId("arrived").hidden = false;
  badge.dataset.number = number;
  badge.textContent = number > 99 ? "99+" : number || "";
}

async function keepCount() {
  while (byId("waiting")) {
    await sleep(5000);
    if (document.hidden || byId("live")?.dataset.refresh) continue;
    const response = await fetch(byId("waiting").dataset.address, { redirect: "manual" }).catch(() => null);
    if (response?.ok) showWaiting(Number(await response.text()));
  }
}

// The server renders the page again, and its live region takes the place of ours.
async function refresh() {
  const response = await fetch(byId("live").dataset.address ?? location.href);
  if (response.status >= 429) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const [old, fresh] = [byId("live"), page.getElementById("live")];
  if (!fresh) return location.reload(); // signed out, or the task is gone
  showWaiting(Number(page.getElementById("waiting").dataset.number));
  if (fresh.dataset.version === old.dataset.version) return;
  const focused = document.activeElement;
  const arrived = [...fresh.querySelectorAll(".wait")].find((card) => !byId(card.id));
  for (const kept of old.querySelectorAll(".wait, details[id][open]")) {
    const twin = page.getElementById(kept.id);
    if (kept.matches(".wait")) twin?.replaceWith(kept); // with what was typed into it
    else if (twin) twin.open = true;
  }
  old.replaceWith(fresh);
  if (focused.isConnected) focused.focus({ preventScroll: true });
  arrived?.scrollIntoView({ block: "nearest" });
}

// Shows the reply as the model writes it, until anything else happens to the task.
function nextEvent(address) {
  return new Promise((happened) => {
    const events = new EventSource(address);
    let text = "";
    const end = () => happened(events.close());
    events.onerror = end;
    events.onmessage = (message) => {
      const piece = JSON.parse(message.data).text;
      if (piece === null || document.hidden) end();
      else byId("draft").textContent = text += piece;
    };
    document.addEventListener("visibilitychange", end, { once: true });
  });
}

async function stayLive() {
  while (byId("live")?.dataset.refresh) {
    const { events, refresh: pause } = byId("live").dataset;
    // A hidden tab holds no stream, since a browser opens only six connections to a host.
    if (events && !document.hidden && byId("offline").hidden) await Promise.all([nextEvent(events), sleep(250)]);
    else await sleep(Number(pause));
    if (document.hidden) continue;
    byId("offline").hidden = await refresh().then(() => true, () => false);
  }
}

stayLive();
keepCount();
