// The threshold slider, the pages of likely label mistakes, and the buttons that copy commands.
{
  const ISSUES_PER_PAGE = 12;
  const COPY_FEEDBACK_MILLISECONDS = 2000;

  const getElement = (id) => document.getElementById(id);
  const slider = getElement("threshold");
  const sliderData = JSON.parse(slider.dataset.totals);
  const galleryPolygons = [...document.querySelectorAll("#gallery polygon")].map((element) => {
    return { element, isInitiallyInactive: element.classList.contains("inactive"), passedStepCount: Number(element.dataset.steps) };
  });
  const galleryCaptions = [...document.querySelectorAll("#gallery [data-captions]")].map((element) => {
    return { element, stored: element.textContent, steps: JSON.parse(element.dataset.captions) };
  });
  const issueFigures = [...document.querySelectorAll("#label-issues figure")];

  // Everything shown follows from this, and the history entry keeps it. A null `threshold` means the stored ones.
  const state = { threshold: null, question: "", pageIndex: 0, ...history.state };

  /** Each word is an inline block, so that no line breaks after the hyphens of an option. */
  function showCommand(code, text) {
    const words = text.split(/(?<= )/).map((word) => Object.assign(document.createElement("span"), { textContent: word }));
    code.replaceChildren(...words);
  }

  function renderThreshold() {
    const isStored = state.threshold === null;
    const stepIndex = sliderData.thresholds.indexOf(state.threshold);
    const thresholdText = isStored ? "as stored" : state.threshold.toFixed(2);
    slider.value = state.threshold ?? sliderData.initial;
    getElement("threshold-value").textContent = thresholdText;
    getElement("reset").disabled = isStored;
    getElement("threshold-command").hidden = isStored;
    const command = getElement("threshold-command").querySelector("code");
    showCommand(command, getElement("threshold-command").dataset.command.replace(/THRESHOLD(?!.*THRESHOLD)/, thresholdText));
    const totals = isStored ? sliderData.stored : sliderData.steps[stepIndex];
    for (const [id, text] of Object.entries(totals)) getElement(id).textContent = text;
    for (const { element, stored, steps } of galleryCaptions) element.textContent = isStored ? stored : steps[stepIndex];
    for (const { element, isInitiallyInactive, passedStepCount } of galleryPolygons) {
      const isAboveThreshold = stepIndex < passedStepCount;
      const isInactive = element.classList.contains("object") ? isAboveThreshold : !isAboveThreshold;
      element.classList.toggle("inactive", isStored ? isInitiallyInactive : isInactive);
    }
  }

  function renderLabelIssues() {
    if (!issueFigures.length) return;
    const filter = getElement("question");
    filter.value = state.question;
    if (filter.selectedIndex < 0) filter.value = state.question = ""; // The file was rewritten and reloaded.
    const filteredFigures = issueFigures.filter((figure) => !state.question || figure.dataset.question === state.question);
    const lastPageIndex = Math.ceil(filteredFigures.length / ISSUES_PER_PAGE) - 1;
    state.pageIndex = Math.min(state.pageIndex, lastPageIndex);
    const start = state.pageIndex * ISSUES_PER_PAGE;
    const pageFigures = filteredFigures.slice(start, start + ISSUES_PER_PAGE);
    for (const figure of issueFigures) figure.hidden = !pageFigures.includes(figure);
    getElement("page-range").textContent = `${start + 1}–${start + pageFigures.length} of ${filteredFigures.length}`;
    getElement("previous").disabled = state.pageIndex === 0;
    getElement("next").disabled = state.pageIndex === lastPageIndex;
  }

  function renderPage() {
    renderThreshold();
    renderLabelIssues();
  }

  function updateState(changes) {
    Object.assign(state, changes);
    renderPage();
    history.replaceState(state, "");
  }

  function showLabelIssues(changes) {
    updateState(changes);
    if (getElement("label-issues").getBoundingClientRect().top < 0) getElement("label-issues").scrollIntoView();
  }

  async function copyCommand(button) {
    const code = button.parentNode.querySelector("code");
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // Plain HTTP has no clipboard, so the user copies the selection.
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), COPY_FEEDBACK_MILLISECONDS);
  }

  // Browsers limit the rate of `replaceState`, so a drag is saved only at its end.
  slider.addEventListener("input", () => {
    state.threshold = slider.valueAsNumber;
    renderThreshold();
  });
  slider.addEventListener("change", () => updateState({}));
  getElement("reset").addEventListener("click", () => updateState({ threshold: null }));
  getElement("question")?.addEventListener("change", ({ target }) => showLabelIssues({ question: target.value, pageIndex: 0 }));
  getElement("previous")?.addEventListener("click", () => showLabelIssues({ pageIndex: state.pageIndex - 1 }));
  getElement("next")?.addEventListener("click", () => showLabelIssues({ pageIndex: state.pageIndex + 1 }));
  for (const button of document.querySelectorAll(".copy")) button.addEventListener("click", () => copyCommand(button));
  for (const code of document.querySelectorAll(".command code")) showCommand(code, code.textContent);
  renderPage();
}
