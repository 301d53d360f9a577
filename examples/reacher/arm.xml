<mujoco model="planar arm">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <geom contype="0" conaffinity="0" rgba="0.9 0.6 0.2 1"/>
    <joint axis="0 0 1" damping="0.3" armature="0.02"/>
  </default>
  <worldbody>
    <light pos="0 0 2" dir="0 0 -1"/>
    <camera name="view" pos="0 0 1.3"/>
    <geom type="plane" size="0.8 0.8 0.1" pos="0 0 -0.05" rgba="0.35 0.4 0.45 1"/>
    <body name="upper_arm">
      <joint name="shoulder"/>
      <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.02"/>
      <body name="forearm" pos="0.2 0 0">
        <joint name="elbow" range="-2.8 2.8"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.015"/>
        <site name="tip" pos="0.2 0 0" size="0.02" rgba="1 1 1 1"/>
      </body>
    </body>
    <body name="goal" mocap="true">
      <geom type="sphere" size="0.03" rgba="0.2 0.8 0.3 0.6"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="shoulder" gear="2"/>
    <motor joint="elbow" gear="1"/>
  </actuator>
  <sensor>
    <framepos name="tip" objtype="site" objname="tip"/>
  </sensor>
</mujoco>
