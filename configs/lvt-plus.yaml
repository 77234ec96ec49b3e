# LVT with the additions that paid on held-out images. The small and medium presets default to it.
# CutMix on exemplars, distilling features and smoothing labels gained nothing, so LVT does not have them.
method:
  name: lvt
  distil_from: teacher
  averaging: 0.4
  readout: discriminant
  adjust_logits: true
  beta: 2
  r0: 1
  r_decay: 0
memory:
  policy: herding
