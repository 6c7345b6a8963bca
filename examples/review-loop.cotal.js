// A writer and an editor go round until the editor accepts. After three rounds a person decides.
//   cotal run simulate examples/review-loop.cotal.js --handler examples/review-loop.script.json
const writer = await spawn({ name: "writer", prompt: "Write DRAFT.md, following any notes in NOTES.md." })
const editor = await spawn({ name: "editor", prompt: "Judge DRAFT.md, and put your notes in NOTES.md." })

let accepted = false
for (let attempt = 1; attempt <= 3 && !accepted; attempt++) {
  await notify([writer], { decision: "draft", outcome: attempt === 1 ? "wanted" : "needs-work", detail: { attempt } })
  await turn(writer, { name: "draft", deadline: "20m" })
  accepted = (await ask(editor, { name: "verdict", schema: { accept: "boolean" }, attempts: 2 })).accept
}
if (!accepted) {
  const gate = await checkpoint("overrule", "The editor still objects. Accept DRAFT.md?", { timeout: "4h", onExpiry: "proceed" })
  accepted = gate.value === true
}
log("accepted", accepted)
