# The contact model of the tasks in which fingers manipulate a light object.
defaults:
  - Mujoco@_here_
  - _self_

env:
  contacts:
    # discrete solves contacts and drives together; implicitfast solves contacts first
    integrator: discrete
    cone: elliptic  # of friction; or pyramidal
    impratio: 1.0  # of friction to the normal; 10 reduces creep, and takes more solver iterations
    timeConstant: 0.01  # seconds in which a contact or a joint limit removes a penetration
    torsionalFriction: 0.01  # between the robot and the object, in meters; 0 is none
