// Sets a walkthrough, or a class's exercises, from the JSON that pdf.py gives it.

#let data = json(bytes(sys.inputs.data))
#let accent = rgb("#4a31b8")
#let grey = rgb("#555a68")

#set document(title: data.title, date: none)
// As wide as A4 and as high as US Letter, less their margins, so that it prints on either.
#set page(paper: "a4", margin: (x: 15mm, top: 14mm, bottom: 24mm))
#set text(size: 10pt, hyphenate: false)
#set par(spacing: 0.8em)
#show heading: set text(fill: accent)

#let maths(source) = eval(source, mode: "math")
#show math.frac: math.display
#show math.equation: set text(top-edge: "bounds", bottom-edge: "bounds")
#let label(words) = text(size: 7.5pt, fill: grey, words)
#let name(words) = text(font: "DejaVu Sans Mono", size: 8pt, weight: "bold", words)
#let legend = [$x dot y$ is a matrix product, $x times y$ works cell by cell, and $nabla x$ is the gradient
  of the loss by $x$.]

// Numbers in square brackets, with a label on each row and column.
#let matrix(rows) = {
  let (height, width) = (rows.len() - 1, rows.first().len() - 1)
  let bracket(side) = grid.cell(rowspan: height, inset: 0pt, stroke: ((side): 0.6pt, y: 0.6pt))[]
  let numbers(row) = row.slice(1).map(cell => text(number-width: "tabular", cell.replace("-", "−")))
  grid(
    columns: (auto, 3pt, ..(auto,) * width, 3pt),
    align: right + horizon,
    inset: (x: 3.5pt, y: 3pt),
    [], [], ..rows.first().slice(1).map(label), [],
    label(rows.at(1).first()), bracket("left"), ..numbers(rows.at(1)), bracket("right"),
    ..rows.slice(2).map(row => (label(row.first()), ..numbers(row))).flatten(),
  )
}

// The same, with a box to write in for each number.
#let boxes(rows) = grid(
  columns: (auto, ..(15mm,) * (rows.first().len() - 1)),
  rows: (auto, 7mm),
  align: (x, _) => horizon + if x == 0 { right } else { center },
  inset: (x: 3pt, y: 2pt),
  stroke: (x, y) => if x > 0 and y > 0 { 0.4pt + grey },
  ..rows.flatten().map(label),
)

#let walkthrough(blocks) = {
  set page(numbering: "1")
  for (kind, content, ..) in blocks {
    if kind == "title" { text(size: 18pt, weight: "bold", fill: accent, content); parbreak() }
    if kind == "section" { heading(level: 1, content) }
    if kind == "step" { block(above: 1.6em, sticky: true, name(content.first()) + h(1em) + label(content.last())) }
    if kind == "paragraph" { block(sticky: true, content) }
    if kind == "facts" { par(content.join(linebreak())) }
    if kind == "legend" { par(legend) }
    if kind == "equation" { block(sticky: true, inset: (left: 2em, y: 3pt), maths(content)) }
    if kind == "working" {
      for line in content { block(inset: (left: 2em, y: 2pt), maths("= " + line)) }
    }
    if kind == "matrix" { block(breakable: false, inset: (left: 2em), matrix(content)) }
    if kind == "table" {
      let cells = (..content.first().map(label), ..content.slice(1).flatten())
      block(inset: (left: 2em), grid(columns: content.first().len(), inset: (x: 5pt, y: 3pt), ..cells))
    }
  }
}

// Steps stand side by side, as many to a line as fit, with their matrices level.
#let parts(steps, draw, narrowest) = layout(page => {
  let (lines, used, gap) = (((),), 0mm, 5mm)
  for step in steps {
    let equation = text(size: 9pt, {
      if step.equation != "" { maths(step.equation) }
      if step.constants != "" { [#h(1em, weak: true) #box("where " + step.constants)] }
    })
    for (number, rows) in step.grids.enumerate() {
      let words = name(step.name)
      if number > 0 { words += label(" continued") } else {
        if step.about != "" { words += par(leading: 0.4em, label(step.about)) }
        if step.equation != "" { words += par(equation) }
      }
      let widths = (draw(rows), name(step.name)).map(x => measure(x).width)
      let width = calc.max(narrowest, ..widths, calc.min(measure(equation).width, 85mm))
      if used > 0mm and used + width > page.width { (lines, used) = ((..lines, ()), 0mm) }
      lines.last().push((width: width + 0.1mm, words: words, numbers: draw(rows)))
      used += width + gap
    }
  }
  set par(spacing: 0.65em)
  for line in lines {
    block(breakable: false, below: 5mm, grid(
      columns: line.map(part => part.width),
      column-gutter: gap,
      row-gutter: 1.5mm,
      ..line.map(part => part.words),
      ..line.map(part => part.numbers),
    ))
  }
})

#let exercise(sheet) = {
  let footer = context grid(columns: (1fr, auto), label(sheet.student), label(counter(page).display()))
  set page(footer: footer, footer-descent: 10%)
  counter(page).update(1)
  grid(
    columns: (1fr, auto, 70mm),
    align: bottom,
    column-gutter: 2mm,
    text(size: 15pt, weight: "bold", fill: accent, data.title),
    [Name],
    box(width: 100%, stroke: (bottom: 0.5pt), inset: (bottom: 3pt), text(size: 12pt, sheet.student)),
  )
  par(sheet.facts.join(h(2em)))
  if not data.key { par(text(size: 8.5pt)[#data.instructions \ #legend]) }
  heading(level: 3)[Given]
  parts(sheet.givens, matrix, 0mm)
  heading(level: 3, if data.key [Answers] else [Work out])
  parts(sheet.blanks, if data.key { matrix } else { boxes }, if data.key { 0mm } else { 40mm })
}

#if "blocks" in data { walkthrough(data.blocks) } else { for sheet in data.sheets { exercise(sheet) } }
