// Building elements. A string is only ever text: nothing in the console parses markup.

/** `h("p.note", {title: "…", onclick: f}, "text", child)`. Absent children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (present(value)) node.setAttribute(name, value);
  }
  return fill(node, children);
}

const present = (value) => value !== false && value !== null && value !== undefined;

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(present));
  return node;
}

/** A link if the address is http(s), and otherwise just the text. */
export function link(address, text) {
  return /^https?:\/\//i.test(address ?? "")
    ? h("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, text)
    : text;
}
