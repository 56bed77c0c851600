"""Whether a page reads on a phone, a tablet, a desktop and paper."""

# The width, the medium and the smallest text, in pixels. 688 is A4 within its margins, and 9.3 is 7 points.
VIEWS = [(390, "screen", 11), (810, "screen", 11), (900, "screen", 11), (688, "print", 9.3)]

_FAULTS = """smallest => {
  const faults = [], right = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > right) faults.push("the page scrolls sideways");
  for (const box of document.querySelectorAll(".table"))
    if (box.scrollWidth > box.clientWidth + 1) faults.push(`cut off: ${box.innerText.slice(0, 60)}`);
  const drawn = new Map(), texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode.data.trim(), parent = texts.currentNode.parentElement;
    const letters = document.createRange();
    letters.selectNode(texts.currentNode);
    const box = letters.getBoundingClientRect(), chart = parent.ownerSVGElement;
    if (!text || !box.width) continue;
    const scale = chart ? chart.getBoundingClientRect().width / chart.viewBox.baseVal.width : 1;
    const size = scale * parseFloat(getComputedStyle(parent).fontSize);
    if (size < smallest) faults.push(`${size.toFixed(1)} px: ${text}`);
    if (box.left < -1 || box.right > right + 1) faults.push(`off the page: ${text}`);
    if (!chart) continue;
    const overlap = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
    for (const [other, at] of drawn.get(chart) ?? [])
      if (overlap(box, at, "left", "right") > 2 && overlap(box, at, "top", "bottom") > size / 2)
        faults.push(`${text} runs into ${other}`);
    drawn.set(chart, [...(drawn.get(chart) ?? []), [text, box]]);
  }
  return faults;
}"""


def legibility_faults(page):
    """Lists the text of an open page that is too small, cut off or overprinted in any of the views.

    Firefox cannot emulate print, so it has only the screens.
    """
    faults = []
    for width, media, smallest in VIEWS:
        if page.context.browser.browser_type.name == "chromium":
            page.emulate_media(media=media)
        elif media == "print":
            continue
        page.set_viewport_size({"width": width, "height": 900})
        faults += [f"{media} at {width}: {fault}" for fault in page.evaluate(_FAULTS, smallest)]
    return faults
