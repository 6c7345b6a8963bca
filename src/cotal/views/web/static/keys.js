// The page's keys. While the dashboard is down, another program may take its port, and a page of that program's can read all
// that the browser stores for the address. So the stored key ends with the dashboard's process, the key that outlasts it is
// only in this tab's memory, and drafts are stored encrypted.

const DRAFT = "draft "
const NONCE_BYTES = 12

const drafts = new Map()
let tabKey, cipher
let storing = Promise.resolve()

if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice("#key=".length))
  history.replaceState(null, "", "/")
}

const utf8 = (text) => new TextEncoder().encode(text)
const toHex = (bytes) => Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("")
const fromHex = (text) => Uint8Array.from(text.match(/../g), (pair) => parseInt(pair, 16))

async function sign(secret, text) {
  const key = await crypto.subtle.importKey("raw", utf8(secret), { name: "HMAC", hash: "SHA-256" }, false, ["sign"])
  return toHex(await crypto.subtle.sign("HMAC", key, utf8(text)))
}

/** Answers the server's challenge without giving a key away. `expected` are the proofs by which the real server is known. */
export async function answerChallenge(theirs) {
  const keys = [tabKey, localStorage.getItem("key")].filter(Boolean)
  const signed = (text) => Promise.all(keys.map((key) => sign(key, text)))
  const challenge = crypto.randomUUID()
  return { answer: { challenge, proofs: await signed(`page ${theirs}`) }, expected: await signed(`dashboard ${challenge}`) }
}

/** Takes the keys from a server that has proved itself, and reads the drafts with them. */
export async function takeKeys(welcome) {
  localStorage.setItem("key", welcome.key)
  tabKey = welcome.tabKey
  cipher = await crypto.subtle.importKey("raw", fromHex(await sign(tabKey, "drafts")), "AES-GCM", false, ["encrypt", "decrypt"])
  await Promise.all(Object.keys(localStorage).map(loadDraft))
}

async function loadDraft(item) {
  if (!item?.startsWith(DRAFT)) return
  try {
    const stored = fromHex(localStorage.getItem(item))
    const plain = await crypto.subtle.decrypt({ name: "AES-GCM", iv: stored.slice(0, NONCE_BYTES) }, cipher, stored.slice(NONCE_BYTES))
    drafts.set(item, JSON.parse(new TextDecoder().decode(plain)))
  } catch {
    drafts.delete(item) // another tab has sent it, or it is from before a sign-out
  }
}
addEventListener("storage", ({ key }) => loadDraft(key))

export const draftOf = (name) => drafts.get(DRAFT + name) ?? []

/** Keeps a form's fields, as [name, value] pairs. With none, it forgets the draft. */
export function keepDraft(name, fields) {
  const item = DRAFT + name
  drafts.set(item, fields)
  const store = async () => {
    if (!fields.length) return localStorage.removeItem(item)
    const iv = crypto.getRandomValues(new Uint8Array(NONCE_BYTES))
    const encrypted = await crypto.subtle.encrypt({ name: "AES-GCM", iv }, cipher, utf8(JSON.stringify(fields)))
    localStorage.setItem(item, toHex(iv) + toHex(encrypted))
  }
  storing = storing.then(store).catch(reportError)
}
