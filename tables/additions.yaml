# The main table of the manual. Each "-plus" variant is its method with distcl's additions.
title: Five methods, as published and with the additions
seeds: 5
vary_order: true
metrics: [final_accuracy, task_il_accuracy]
settings:
  dataset: cifar100
  preset: small
  train.cpu_bf16: false  # so that all methods have one precision
variants:
  lvt: {config: lvt-original, settings: {method.r0: 1}}  # the r0 that suits this preset
  lvt-plus: {config: lvt-plus}
  dkt:
  dkt-plus: {method: dkt, config: additions}
  er:
  er-plus: {method: er, config: additions}
  # Without its second head and its penalty, LVT is ER. This shows how much is due to its network and optimiser.
  er-plus-on-lvt: {config: lvt-plus, settings: {method.injection_head: false, method.gamma: 0}}
  derpp:
  derpp-plus: {method: derpp, config: additions}
  icarl:
  icarl-plus: {method: icarl, config: additions}
