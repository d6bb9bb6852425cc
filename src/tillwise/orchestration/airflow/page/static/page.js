// Comforts only: every form and link is plain HTML, and the server checks all that is checked here.
"use strict";

// In Airflow's frame, follow its own switch between light and dark.
if (window.frameElement) {
  const airflow = parent.document.documentElement;
  const follow = () => (document.documentElement.style.colorScheme = airflow.style.colorScheme);
  const watcher = new MutationObserver(follow);
  watcher.observe(airflow, { attributeFilter: ["style"] });
  addEventListener("pagehide", () => watcher.disconnect());
  follow();
}

addEventListener("click", (event) => {
  if (event.target.closest("[data-back]")) history.back();
  const link = event.target.closest("a[target], .prose a");
  if (!link) return;
  // MLflow refuses to be framed, and Airflow's frame opens no tabs, so the link is followed from Airflow's page.
  event.preventDefault();
  const host = window.frameElement ? parent.document : document;
  Object.assign(host.createElement("a"), { href: link.href, target: "_blank", rel: "noopener" }).click();
});

// A draft that has been changed must be checked again before it can start.
addEventListener("input", ({ target: { form } }) => {
  if (!form?.matches("[data-draft]") || !form.elements.start) return;
  form.elements.start.disabled = true;
  form.elements.check.classList.add("primary");
});

addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.limit) return;
  const files = [...form.querySelectorAll("[type=file]")].flatMap((input) => [...input.files]);
  const size = files.reduce((sum, file) => sum + file.size, 0);
  const problem = !files.length ? "Choose a file to upload." : size > form.dataset.limit ? form.dataset.tooLarge : "";
  Object.assign(form.querySelector("[role=alert]"), { textContent: problem, hidden: !problem });
  if (problem) event.preventDefault();
  else event.submitter.textContent = event.submitter.dataset.busy;
});

// A page that waits for something fetches itself, and is redrawn only if it has changed. It asks less
// and less often, since an approval may wait for days.
const visible = (main) => main.textContent + main.hasAttribute("data-live");

async function refresh(pause) {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  try {
    const reply = document.hidden ? null : await fetch(location.href);
    if (reply && reply.status < 500) {
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
      if (visible(fresh) !== visible(main)) {
        const opened = [...main.querySelectorAll("details[open] > summary")].map((each) => each.textContent);
        for (const each of fresh.querySelectorAll("summary")) each.parentNode.open ||= opened.includes(each.textContent);
        main.replaceWith(fresh);
        pause = 1000;
      }
    }
  } finally {
    setTimeout(refresh, pause, Math.min(pause + 250, 10000));
  }
}
setTimeout(refresh, 1000, 1000);
