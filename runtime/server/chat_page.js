// Text from the model, the server or the user goes into the page as text nodes, and in no other way.
const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
let messages = [];
let running = null; // The AbortController of the reply under way.

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

async function request(path, options) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${page.key.value}` };
  const response = await fetch(path, { headers, ...options });
  if (response.status === 401) page.key.hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function showModel() {
  try {
    page.model.textContent = document.title = (await (await request("v1/models")).json()).data[0].id;
    page.problem.textContent = "";
  } catch (error) {
    page.problem.textContent = error.message;
  }
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the connection closed before the reply had ended");
    const events = (unread + value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      yield JSON.parse(event.slice("data: ".length));
    }
  }
}

async function streamReply(turn, reply, body, signal) {
  const reasoning = add(turn, "p", { className: "reasoning" });
  const content = add(turn, "p", { className: "content" });
  const speed = add(turn, "p", { className: "speed" });
  const sent = performance.now();
  let first = null;
  for await (const event of eventsOf(await request("v1/chat/completions", { method: "POST", body, signal }))) {
    if (event.error) throw new Error(event.error.message);
    const follows = page.turns.scrollTop + page.turns.clientHeight > page.turns.scrollHeight - 40;
    const delta = event.choices[0]?.delta ?? {};
    reasoning.append(delta.reasoning ?? "");
    content.append(delta.content ?? "");
    reply.content += delta.content ?? "";
    const now = { time: performance.now(), tokens: event.usage.completion_tokens };
    first ??= now;
    const rate = (1000 * (now.tokens - first.tokens)) / (now.time - first.time);
    const pace = Number.isFinite(rate) ? `, ${rate.toFixed(1)} tokens/s` : "";
    speed.textContent = `${now.tokens} tokens${pace}; the first in ${Math.round(first.time - sent)} ms`;
    if (follows) page.turns.scrollTop = page.turns.scrollHeight;
  }
}

async function send() {
  const [text, images] = [page.text.value, [...page.attached.children]];
  if (running || (!text.trim() && !images.length)) return;
  const parts = images.map(({ src }) => ({ type: "image_url", image_url: { url: src } }));
  const question = { role: "user", content: [...parts, { type: "text", text }] };
  const reply = { role: "assistant", content: "" };
  const history = messages;
  const asked = add(page.turns, "article", { className: "user" });
  const answered = add(page.turns, "article", { className: "assistant" });
  asked.append(...images);
  add(asked, "p", { textContent: text });
  page.turns.scrollTop = page.turns.scrollHeight;
  page.text.value = page.problem.textContent = "";
  page.send.textContent = "Stop";
  running = new AbortController();
  const stream_options = { include_usage: true, continuous_usage_stats: true };
  const body = JSON.stringify({ messages: [...history, question], stream: true, stream_options });
  try {
    await streamReply(answered, reply, body, running.signal);
    history.push(question, reply);
  } catch (error) {
    if (error.name !== "AbortError") page.problem.textContent = error.message;
    if (reply.content) {
      history.push(question, reply);
    } else if (history === messages) {
      // The user gets the message back, to change it and send it again.
      page.text.value = text + page.text.value;
      page.attached.prepend(...images);
      asked.remove();
      answered.remove();
    }
  }
  running = null;
  page.send.textContent = "Send";
}

function attach(files) {
  for (const file of files) {
    const image = add(page.attached, "img", { alt: file.name });
    const reader = new FileReader();
    reader.onload = () => (image.src = reader.result);
    reader.readAsDataURL(file);
  }
}

page.send.onclick = () => (running ? running.abort() : send());
page.text.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
page.reset.onclick = () => {
  running?.abort();
  messages = [];
  page.turns.replaceChildren();
};
page.attach.onclick = () => page.files.click();
page.attached.onclick = ({ target }) => target.tagName === "IMG" && target.remove();
page.files.onchange = () => {
  attach(page.files.files);
  page.files.value = "";
};
page.key.onchange = showModel;
document.onpaste = (event) => attach(event.clipboardData.files);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  attach(event.dataTransfer.files);
};
showModel();
