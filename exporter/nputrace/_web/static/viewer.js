// Hand the trace to the Perfetto UI in the frame. It goes from this browser tab to that frame,
// and to no server. The UI drops messages until it is ready, so ask until it answers.
const frame = document.querySelector("iframe");
const notice = document.getElementById("notice");
const { origin } = new URL(frame.src);
const { trace, title } = frame.dataset;

function ready() {
  return new Promise((resolve) => {
    const asking = setInterval(() => frame.contentWindow.postMessage("PING", "*"), 100);
    addEventListener("message", (event) => {
      if (event.source === frame.contentWindow && event.origin === origin && event.data === "PONG") {
        clearInterval(asking);
        resolve();
      }
    });
  });
}

async function content() {
  const response = await fetch(trace);
  if (!response.ok) throw new Error(await response.text());
  return response.arrayBuffer();
}

try {
  const [buffer] = await Promise.all([content(), ready()]);
  frame.contentWindow.postMessage({ perfetto: { buffer, title, fileName: trace } }, origin, [buffer]);
  notice.hidden = true;
  frame.focus();
} catch (error) {
  notice.textContent = `The trace cannot be loaded: ${error.message}`;
}
