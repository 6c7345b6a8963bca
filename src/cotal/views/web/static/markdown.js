// Markdown as elements. HTML stays text, an image is never fetched, and only web and mail addresses become links.

import { h, MarkdownIt } from "./vendor/libraries.js"

const parser = new MarkdownIt({ html: false, breaks: true, linkify: false, maxNesting: 20 })
parser.validateLink = (address) => /^(https?:\/\/|mailto:)/i.test(address)

const anchor = (token, attribute) => {
  const href = token.attrGet(attribute)
  return { href, title: href, target: "_blank", rel: "noopener noreferrer" }
}

function element(opening, children) {
  if (opening.hidden) return children
  if (opening.type === "link_open") return h("a", anchor(opening, "href"), children)
  if (opening.type === "table_open") return h("div", { class: "scrolls" }, h("table", null, children))
  if (opening.type === "heading_open") return h("p", { class: "title" }, children)
  return h(opening.tag, opening.type === "ordered_list_open" ? { start: opening.attrGet("start") ?? 1 } : null, children)
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      return tree(token.children)
    case "fence":
    case "code_block":
      return h("pre", null, h("code", null, token.content))
    case "code_inline":
      return h("code", null, token.content)
    case "image":
      return h("a", anchor(token, "src"), `[image: ${token.content || "no description"}]`)
    case "softbreak":
    case "hardbreak":
    case "hr":
      return h(token.tag, null)
    default:
      return token.content
  }
}

function tree(tokens) {
  const open = [{ children: [] }]
  for (const token of tokens) {
    if (token.nesting > 0) {
      open.push({ token, children: [] })
    } else {
      const closed = token.nesting < 0 && open.pop()
      open.at(-1).children.push(closed ? element(closed.token, closed.children) : leaf(token))
    }
  }
  return open[0].children
}

export const Markdown = ({ text }) => h("div", { class: "markdown" }, tree(parser.parse(text, {})))
