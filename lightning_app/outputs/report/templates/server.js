// Talking to `imagetaxa review`, if it serves this page: each decision is sent as it is made.

/** Call the server. The page's own address holds the token, so a relative one has it too. */
async function request(route, body) {
  // The server checks the Origin header, which "no-referrer" may hide. An origin has no token.
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), referrerPolicy: "origin" };
  const response = await fetch(route, options).catch(() => null);
  if (!response) throw new Error("The server has stopped.");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const RETRY_MS = 3000;
let isSending = false;
let saveError = ""; // why the pending decisions could not be sent

/** Send the pending decisions, in order. They stay pending until the server has written them. */
async function sendDecisions() {
  const sent = data.isServed && !isSending ? pendingDecisions() : [];
  if (!sent.length) return;
  isSending = true;
  const asRecorded = ({ id, key, verdict, path, time }) => ({ time, verdict, path, picture: id, key: key ?? data.keys[imagesWith(id)[0]] ?? "" });
  const reply = await request("decisions", sent.map(asRecorded)).catch(error => error);
  isSending = false;
  saveError = reply instanceof Error ? reply.message : "";
  if (saveError) setTimeout(sendDecisions, RETRY_MS);
  else for (const it of sent) applied.set(it.id, [it, ...applied.get(it.id) ?? []]);
  storeDecisions();
  drawTools();
  if (saveError) return;
  sentenceMatches.clear(); // They depend on the user's names.
  if (pendingDecisions().length) sendDecisions();
  else report.onSaved?.(reply);
}

/** Show whether all is saved. After a failure, the Save button downloads the decisions instead. */
function drawSaveState(count) {
  const state = saveError ? "Not saved" : count ? "Saving…" : "✓ Saved";
  Object.assign($("#save"), { className: saveError ? "primary failed" : "saved", ariaDisabled: !saveError, ariaLive: "polite" });
  fill($("#save"), state, saveError && h("span.count", {}, number(count)));
  for (const alert of document.querySelectorAll(".unsaved")) {
    fill(alert, saveError && `${saveError} Your latest decisions are not saved: press “Not saved” to download them.`);
  }
}

const SEARCH_DELAY_MS = 300;
const sentenceMatches = new Map(); // by query

/** Create a section of the images that best match a sentence. It fills when the server answers. */
function sentenceSection(query, caption) {
  const matches = h("section", {}, muted("Searching the images…"));
  const show = images => fill(matches, h("h3", {}, "Best matches"), grid(images, caption));
  if (sentenceMatches.has(query)) return show(sentenceMatches.get(query));
  setTimeout(async () => {
    if (!matches.isConnected) return; // The user has typed on.
    try {
      const pictures = await request("search", query.toWellFormed());
      sentenceMatches.set(query, pictures.flatMap(imagesWith));
      show(sentenceMatches.get(query));
    } catch (error) {
      fill(matches, h("p.notice", {}, error.message));
    }
  }, SEARCH_DELAY_MS);
  return matches;
}
