# The keys of every task.
name: ???
entry: null  # its class, as package.module.Class. Under sim=isaacgym, a subclass to run instead
isaacgym: ["task=${..name}"]  # how isaacgymenvs selects its original
metric: return  # the episode measure that selects best.pth, and leads evaluations and reports
minimize_metric: False  # True if a lower value is better
env: {}
# Setting one of these with checkpoint=RUN overrides the curriculum that RUN had reached.
curriculum_keys: [successTolerance]
published: {}  # training settings; each train= file reads those that it uses
