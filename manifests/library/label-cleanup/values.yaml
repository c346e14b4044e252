removeLabels: false
