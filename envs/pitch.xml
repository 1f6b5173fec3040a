<mujoco model="pitch">
  <default>
    <default class="drawn">
      <geom type="capsule" size="0.05" contype="0" conaffinity="0" rgba="1 1 1 1"/>
    </default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="20 20 0.125" friction="1 .1 .1" rgba="0.47 0.68 0.42 1"/>
    <geom name="right_line" type="cylinder" fromto="4 -5 0 4 5 0" size="0.03" rgba="1 1 1 1"/>
    <geom name="left_line" type="cylinder" fromto="-4 -5 0 -4 5 0" size="0.03" rgba="1 1 1 1"/>
    <geom name="near_post" class="drawn" fromto="4 -3 0 4 -3 2"/>
    <geom name="far_post" class="drawn" fromto="4 3 0 4 3 2"/>
    <geom name="crossbar" class="drawn" fromto="4 -3 2 4 3 2"/>
    <body name="ball" pos="0 0 0.35">
      <joint name="ball" type="free" damping="0.001"/>
      <geom name="ball" type="sphere" size="0.15" mass="0.1" rgba="1 0.95 0.6 1"/>
    </body>
  </worldbody>
</mujoco>
