# How well does each method predict the next month's bike rentals? Two years of hourly rows, with a task for each month.
# Needs bike-sharing/hour.csv, from the UCI Bike Sharing data (Fanaee-T and Gama, 2013). Under ten minutes on two cores.
name: bikes
benchmark:
  dataset: bike-sharing/hour.csv
  problem: regression
  label: cnt
  stream: time
  time: dteday
  period: month
  features: [hr, workingday, weathersit, temp, hum, windspeed]
  categorical: [hr, weathersit]
  normalize: true
method: {grid: [{name: naive}, {name: er, memory: 500}, {name: si, tune: true}, {name: joint}, {name: persistence}]}
train: {lr: {loguniform: [1e-4, 0.03]}, epochs: 10, batch_size: 32}
seeds: [0, 1, 2]
search: {trials: 8, objective: mae_next}
