// The demo's workflow: plan, wait for a person, build two parts side by side, sum up.
const stay = { onFork: "adopt" }
const team = await parallel({
  planner: () => spawn("planner", stay),
  backend: () => spawn("backend", stay),
  frontend: () => spawn("frontend", stay),
  reviewer: () => spawn("reviewer", stay),
}, { name: "gather" })

await turn(team.planner, { name: "plan" })
const gate = await checkpoint("approve", "Build the CSV export as planned in #general?", { schema: "boolean", timeout: "1d" })

if (gate.value === true) {
  await parallel({
    api: () => turn(team.backend, { name: "build-api" }),
    ui: () => turn(team.frontend, { name: "build-ui" }),
  }, { name: "build" })
  await turn(team.planner, { name: "sum-up" })
} else {
  await turn(team.planner, { name: "stand-down" })
}
