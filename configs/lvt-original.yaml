# LVT as its paper describes it, on any preset's network and schedule. The paper preset defaults to it.
method:
  name: lvt
  distil_from: stored_logits
  averaging: 0
  readout: head
  adjust_logits: false
  beta: 1
  r0: 0.25
  r_decay: 1
memory:
  policy: confidence
