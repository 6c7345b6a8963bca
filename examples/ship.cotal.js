// Build a change, run the tests, have it reviewed, go round until both are content, and land it.
//   cotal run start examples/ship.cotal.js --arg task="Add a --version flag" --arg test="npm test" --follow
//   cotal run simulate examples/ship.cotal.js --arg task=Anything --handler examples/ship.script.json
const { task, test = "npm test" } = run().args
assert(task, 'Say what to build, with --arg task="...".')

const builder = await spawn({ name: "builder", prompt: "You build changes, and commit them." }, { worktree: "ship" })
const reviewer = await spawn({ name: "reviewer", prompt: "You review changes, and edit nothing." }, { tree: builder })

// Returns what the builder must fix, or null once the branch has landed.
async function tryToShip(report) {
  const tests = await exec(test.split(" "), { name: "test", tree: builder, deadline: "15m", repeatable: true })
  if (tests.status !== 0) {
    return { prompt: "The tests fail or hang. Fix that, and commit.", input: tests.output }
  }
  const changes = await exec(["git", "status", "--short"], { name: "committed", tree: builder, repeatable: true })
  if (changes.output !== "") {
    return { prompt: "Only commits land. Commit these files, or remove or ignore them.", input: changes.output }
  }
  const review = await ask(reviewer, {
    name: "review",
    prompt: `Review the commits on ${builder.branch}. Their task was: ${task}`,
    input: report,
    schema: { approved: "boolean", findings: "string" },
  })
  if (!review.approved) {
    return { prompt: "The reviewer objects. Fix what is right in the findings, and commit.", input: review.findings }
  }
  const landing = await land(builder)
  log(landing.summary)
  assert(landing.state !== "failed" && landing.state !== "denied", landing.summary)
  const prompt = "Your branch did not land. Merge its target into it, fix what is wrong, and commit."
  return landing.state === "landed" ? null : { prompt, input: `${landing.summary}\n${landing.log}` }
}

let work = { prompt: task, input: null }
for (let attempt = 1; work !== null; attempt++) {
  assert(attempt <= 6, "The change has not landed after six attempts.")
  const built = await turn(builder, { name: "build", prompt: work.prompt, input: work.input })
  assert(built.status === "done", `The builder is blocked: ${built.note}`)
  work = await tryToShip(built.closingWords)
}
