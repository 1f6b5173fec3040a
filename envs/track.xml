<mujoco model="track">
  <worldbody>
    <geom name="floor" type="plane" size="20 20 0.125" friction="1 .1 .1" rgba="0.8 0.82 0.8 1"/>
    <geom name="right_line" type="cylinder" fromto="4 -5 0 4 5 0" size="0.03" rgba="0.7 0.15 0.1 1"/>
    <geom name="left_line" type="cylinder" fromto="-4 -5 0 -4 5 0" size="0.03" rgba="0.7 0.15 0.1 1"/>
  </worldbody>
</mujoco>
