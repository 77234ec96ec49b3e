dataset: digits
preset: smoke
images.size: 8
scenario.classes: 4
model.widths: [8]
