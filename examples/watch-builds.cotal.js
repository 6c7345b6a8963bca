// Each post to #ci that starts with "red" gets a fixer's turn. The watch ends after a day without a post.
//   cotal run simulate examples/watch-builds.cotal.js --handler examples/watch-builds.script.json
const ci = channel("ci")
const fixer = await spawn({ name: "fixer", prompt: "Fix the failure that was last reported in #ci." }, { join: [ci] })

let fixes = 0
while (true) {
  const next = await race({
    red: () => wait(message(ci, { matches: "^red" }), { name: "red", timeout: "30d" }),
    quiet: () => wait(idle(ci, "1d"), { name: "quiet" }),
  })
  if (next.index === "quiet" || next.value === null) { break }
  const result = await turn(fixer, { name: "fix", deadline: "1h" })
  if (result.status === "blocked") {
    await checkpoint("unblock", `The fixer is stuck: ${result.note ?? "no reason given"}`, { timeout: "8h" })
  }
  fixes++
}
log("fixes", fixes)
