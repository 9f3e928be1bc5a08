const $ = id => document.getElementById(id);
const percent = value => `${(100 * value).toFixed(value > 0.995 && value < 1 ? 1 : 0)}%`;

// Children may be text, which stays text.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Fails with a message that a person can act on.
async function ask(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Check that taxostack is still running.");
  });
  if (response.status === 413) throw new Error("These photos are too large to upload together.");
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server failed, with status ${response.status}. Its terminal says why.`);
}
