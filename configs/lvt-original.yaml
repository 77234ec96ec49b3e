# LVT as its paper describes it, on any preset's network and schedule.
method:
  name: lvt
  distil_from: stored_logits
  averaging: 0
  readout: head
  adjust_logits: false
  rotations: 0
  beta: 1
  r0: 0.03  # chosen on 7 epochs of medium. The small preset does best with 1, and paper has 0.1
  r_decay: 1
images:
  mirror: false
memory:
  policy: confidence
