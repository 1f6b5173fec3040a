<mujoco model="ring">
  <worldbody>
    <geom name="floor" type="plane" size="20 20 0.125" friction="1 .1 .1" rgba="0.55 0.58 0.62 1"/>
    <!-- The largest ring of any episode: MuJoCo's collision bounds stay valid when a geom shrinks. -->
    <geom name="ring" type="cylinder" pos="0 0 0.25" size="4.5 0.25" friction="1 .1 .1" rgba="0.92 0.86 0.72 1"/>
  </worldbody>
</mujoco>
