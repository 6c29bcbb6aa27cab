<edges>
    <edge id="approach" from="entry" to="works" numLanes="2" speed="25"/>
    <edge id="roadworks" from="works" to="exit" numLanes="2" speed="12"/>
</edges>
