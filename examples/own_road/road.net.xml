<?xml version="1.0" encoding="UTF-8"?>

<net version="1.20" junctionCornerDetail="5" limitTurnSpeed="5.50" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="http://sumo.dlr.de/xsd/net_file.xsd">

    <location netOffset="0.00,0.00" convBoundary="0.00,0.00,500.00,0.00" origBoundary="0.00,0.00,500.00,0.00" projParameter="!"/>

    <edge id=":works_0" function="internal">
        <lane id=":works_0_0" index="0" speed="18.50" length="0.10" shape="400.00,-4.80 400.00,-4.80"/>
        <lane id=":works_0_1" index="1" speed="18.50" length="0.10" shape="400.00,-1.60 400.00,-1.60"/>
    </edge>

    <edge id="approach" from="entry" to="works" priority="-1">
        <lane id="approach_0" index="0" speed="25.00" length="400.00" shape="0.00,-4.80 400.00,-4.80"/>
        <lane id="approach_1" index="1" speed="25.00" length="400.00" shape="0.00,-1.60 400.00,-1.60"/>
    </edge>
    <edge id="roadworks" from="works" to="exit" priority="-1">
        <lane id="roadworks_0" index="0" speed="12.00" length="100.00" shape="400.00,-4.80 500.00,-4.80"/>
        <lane id="roadworks_1" index="1" speed="12.00" length="100.00" shape="400.00,-1.60 500.00,-1.60"/>
    </edge>

    <junction id="entry" type="dead_end" x="0.00" y="0.00" incLanes="" intLanes="" shape="0.00,0.00 0.00,-6.40"/>
    <junction id="exit" type="dead_end" x="500.00" y="0.00" incLanes="roadworks_0 roadworks_1" intLanes="" shape="500.00,-6.40 500.00,0.00"/>
    <junction id="works" type="priority" x="400.00" y="0.00" incLanes="approach_0 approach_1" intLanes=":works_0_0 :works_0_1" shape="400.00,0.00 400.00,-6.40 400.00,0.00">
        <request index="0" response="00" foes="00" cont="0"/>
        <request index="1" response="00" foes="00" cont="0"/>
    </junction>

    <connection from="approach" to="roadworks" fromLane="0" toLane="0" via=":works_0_0" dir="s" state="M"/>
    <connection from="approach" to="roadworks" fromLane="1" toLane="1" via=":works_0_1" dir="s" state="M"/>

    <connection from=":works_0" to="roadworks" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":works_0" to="roadworks" fromLane="1" toLane="1" dir="s" state="M"/>

</net>
