// Plan, ask a person, build the parts side by side, review.
//   cotal run simulate examples/feature.cotal.js --handler examples/feature.script.json
const planner = await spawn({ name: "planner", prompt: "Plan the work in TASK.md as independent parts. Write PLAN.md." })
await turn(planner, { name: "plan", deadline: "30m" })
const plan = await ask(planner, { name: "part-names", schema: { parts: "array" } })

const gate = await checkpoint("approve", `Build ${plan.parts.join(", ")}? See PLAN.md.`, { schema: "boolean", timeout: "1d" })
assert(gate.value === true, "The plan was turned down.")

const built = await fanOut(plan.parts, async (part) => {
  const builder = await spawn({ name: "builder", prompt: "Build the part you are assigned, and commit." }, { worktree: part })
  await notify([builder], { decision: "part", outcome: "assigned", detail: { part } })
  return (await turn(builder, { name: "build", deadline: "2h" })).status
}, { name: "parts", key: (part) => part })
assert(built.every((status) => status === "done"), "A builder is blocked.")

const reviewer = await spawn({ name: "reviewer", prompt: "Review each git worktree against PLAN.md." })
await turn(reviewer, { name: "review" })
log("reviewed", plan.parts)
