<nodes>
    <node id="entry" x="0" y="0"/>
    <node id="works" x="400" y="0"/>
    <node id="exit" x="500" y="0"/>
</nodes>
